// A service that works part of the time. START is seconds since the epoch. A kernel takes 29 us.
//   replies START SECONDS REST_MS KERNELS WAITS
//       Replies of 50 to 500 tokens. A token is WAITS - 1 kernels, each waited for, and then a
//       graph of the other KERNELS, as llama.cpp makes. After a reply it rests for REST_MS a token.
//   requests START SECONDS graph|eager fixed|random
//       Requests of 1 ms, with 2 ms between them or with exponential gaps of that mean.
//   idle SECONDS
//       Answers with the CPU time that the process took meanwhile.
#include "common.cuh"

#include <cmath>
#include <ctime>
#include <map>
#include <random>
#include <thread>

static const int ROUNDS = 5000, REQUEST_KERNELS = 32; // on an H100
static const double REQUEST_GAP_S = 0.002;

static cudaStream_t stream;
static int grid;

__global__ void work(int rounds, float *out)
{
    float value = threadIdx.x;
    for (int i = 0; i < rounds; i++)
        value = value * 0.99999f + 0.25f;
    if (value < 0)
        *out = value;
}

static void launch(int kernels)
{
    for (int i = 0; i < kernels; i++)
        work<<<grid, 256, 0, stream>>>(ROUNDS, nullptr);
}

static cudaGraphExec_t graph_of(int kernels)
{
    static std::map<int, cudaGraphExec_t> made;
    if (!made.count(kernels)) {
        cudaGraph_t graph;
        must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        launch(kernels);
        must(cudaStreamEndCapture(stream, &graph));
        must(cudaGraphInstantiate(&made[kernels], graph));
        must(cudaGraphUpload(made[kernels], stream));
    }
    return made[kernels];
}

static void sleep_for(double seconds)
{
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

static void make_token(cudaGraphExec_t graph, int waits)
{
    for (int i = 1; i < waits; i++) {
        launch(1);
        must(cudaStreamSynchronize(stream));
    }
    must(cudaGraphLaunch(graph, stream));
    must(cudaStreamSynchronize(stream));
}

// The lengths are spread evenly on a logarithmic scale, by the golden ratio, from the shortest on.
static void replies(double start, double end, double rest_ms, int kernels, int waits)
{
    cudaGraphExec_t graph = graph_of(kernels - (waits - 1));
    printf("{\"replies\":[");
    sleep_for(start - now());
    for (int i = 0; now() < end; i++) {
        int wanted = int(50 * pow(10, fmod(i * 0.618034, 1))), tokens = 0;
        double began = now(), first = 0;
        do {
            make_token(graph, waits);
            first = tokens++ ? first : now() - began;
        } while (tokens < wanted && now() < end);
        printf("%s[%d,%.4f,%.4f]", i ? "," : "", tokens, first * 1e3, (now() - began) * 1e3);
        sleep_for(fmin(tokens * rest_ms / 1e3, end - now()));
    }
    printf("]}\n");
}

static void requests(double start, double end, bool eager, bool random_gaps)
{
    cudaGraphExec_t graph = graph_of(REQUEST_KERNELS);
    std::mt19937 random(1);
    std::exponential_distribution<double> gap(1 / REQUEST_GAP_S);
    printf("{\"latencies_ms\":[");
    sleep_for(start - now());
    for (int i = 0; now() < end; i++) {
        double began = now();
        if (eager)
            launch(REQUEST_KERNELS);
        else
            must(cudaGraphLaunch(graph, stream));
        must(cudaStreamSynchronize(stream));
        printf("%s%.4f", i ? "," : "", (now() - began) * 1e3);
        sleep_for(random_gaps ? gap(random) : REQUEST_GAP_S);
    }
    printf("]}\n");
}

static void idle(double seconds)
{
    clock_t before = clock();
    sleep_for(seconds);
    printf("{\"cpu_percent\":%.3f}\n", 100.0 * (clock() - before) / CLOCKS_PER_SEC / seconds);
}

int main()
{
    must(cudaDeviceGetAttribute(&grid, cudaDevAttrMultiProcessorCount, 0));
    grid *= 4;
    must(cudaStreamCreate(&stream));
    launch(1);
    must(cudaStreamSynchronize(stream));

    serve([](const std::string &command, std::istream &words) {
        double first = next<double>(words), end = first + next<double>(words);
        if (command == "replies") {
            double rest_ms = next<double>(words);
            int kernels = next<int>(words);
            replies(first, end, rest_ms, kernels, next<int>(words));
        } else if (command == "requests") {
            bool eager = next<std::string>(words) == "eager";
            requests(first, end, eager, next<std::string>(words) == "random");
        } else if (command == "idle") {
            idle(first);
        } else {
            printf("{\"pid\":%d}\n", getpid());
        }
    });
}
