// Times single CUDA calls, in microseconds.
//   time CALL COUNT   the mean of COUNT calls
//   hold COUNT        keeps that many blocks of 2 MiB; 0 frees them
#include "common.cuh"

#include <functional>
#include <map>
#include <vector>

__global__ void nothing()
{
}

static cudaStream_t stream;

static void allocate_and_free(size_t bytes)
{
    void *block;
    must(cudaMalloc(&block, bytes));
    must(cudaFree(block));
}

static const std::map<std::string, std::function<void()>> CALLS = {
    {"launch", [] { nothing<<<1, 1, 0, stream>>>(); }},
    {"malloc-1k", [] { allocate_and_free(1024); }},
    {"malloc-64m", [] { allocate_and_free(64 * MIB); }},
    {"malloc-async",
     [] {
         void *block;
         must(cudaMallocAsync(&block, MIB, stream));
         must(cudaFreeAsync(block, stream));
     }},
    {"meminfo",
     [] {
         size_t free, total;
         must(cudaMemGetInfo(&free, &total));
     }},
};

static double time_call(const std::function<void()> &call, int count)
{
    call();
    double began = now();
    for (int i = 0; i < count; i++)
        call();
    double each = (now() - began) / count;
    must(cudaDeviceSynchronize());
    return each;
}

int main()
{
    double began = now();
    must(cudaFree(nullptr));
    double elapsed = now() - began;
    must(cudaStreamCreate(&stream));
    void *small;
    must(cudaMalloc(&small, 1024)); // so that small blocks have a page to come from

    std::vector<void *> held;
    serve([&](const std::string &command, std::istream &words) {
        if (command == "time") {
            auto name = next<std::string>(words);
            elapsed = time_call(CALLS.at(name), next<int>(words));
        } else if (command == "hold") {
            for (void *block : held)
                must(cudaFree(block));
            held.resize(next<size_t>(words));
            for (void *&block : held)
                must(cudaMalloc(&block, 2 * MIB));
        }
        printf("{\"us\":%.4f}\n", elapsed * 1e6); // at first, the start-up's
    });
}
