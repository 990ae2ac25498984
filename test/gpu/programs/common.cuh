// Each program reads commands from standard input, one a line, and answers each with a line of
// JSON.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <string>
#include <unistd.h>

#define MIB (size_t(1) << 20)

// Through the runtime, so that the programs link on a machine without libcuda.
#define DRIVER(function) driver_function<decltype(&function)>(#function)

template <class Function> Function driver_function(const char *name)
{
    void *found = nullptr;
    cudaGetDriverEntryPointByVersion(name, &found, CUDART_VERSION, cudaEnableDefault, nullptr);
    return reinterpret_cast<Function>(found);
}

inline double now()
{
    using namespace std::chrono;
    return duration<double>(system_clock::now().time_since_epoch()).count();
}

inline void must(int status)
{
    if (status == 0)
        return;
    fprintf(stderr, "CUDA error %d\n", status);
    exit(1);
}

template <class Handler> void serve(Handler handle)
{
    for (std::string line; std::getline(std::cin, line); fflush(stdout)) {
        std::istringstream words(line);
        std::string command;
        words >> command;
        handle(command, words);
    }
}

template <class T> T next(std::istream &words)
{
    T value{};
    words >> value;
    return value;
}
