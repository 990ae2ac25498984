// Uses managed memory in every way that can move it to the GPU. Commands apply to all the blocks.
//   alloc MIB | free | malloc MIB | info
//   add     adds 1 to every word on the GPU, and tells how long that took
//   check   fails unless every word, read on the GPU and sampled on the CPU, has every addition
//   prefetch | prefer-gpu | prefer-nothing | read-mostly | accessed-by | clear
//   churn N allocates and frees a block N times, and tells how long that took
#include "common.cuh"

#include <map>
#include <vector>

struct Block {
    unsigned *words;
    size_t bytes;
    unsigned additions;
};

static const int WRONG_VALUE = -1;
static const cudaMemLocation GPU = {cudaMemLocationTypeDevice, 0};
static const std::map<std::string, cudaMemoryAdvise> ADVICE = {
    {"prefer-gpu", cudaMemAdviseSetPreferredLocation},
    {"prefer-nothing", cudaMemAdviseUnsetPreferredLocation},
    {"read-mostly", cudaMemAdviseSetReadMostly},
    {"accessed-by", cudaMemAdviseSetAccessedBy},
};
static std::vector<Block> blocks;
static cudaStream_t stream;
static __device__ bool found_wrong_value;

__global__ void add_or_check(Block block, bool add)
{
    size_t stride = size_t(gridDim.x) * blockDim.x;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < block.bytes / 4; i += stride)
        if (add)
            block.words[i]++;
        else if (block.words[i] != block.additions)
            found_wrong_value = true;
}

static int check(const Block &block)
{
    add_or_check<<<1024, 256, 0, stream>>>(block, false);
    must(cudaStreamSynchronize(stream));
    bool wrong = false;
    must(cudaMemcpyFromSymbol(&wrong, found_wrong_value, sizeof wrong));
    for (size_t i = 0; i < block.bytes / 4; i += 32 * MIB)
        wrong |= block.words[i] != block.additions;
    return wrong ? WRONG_VALUE : 0;
}

static int apply(const std::string &command, Block &block)
{
    if (command == "add") {
        add_or_check<<<1024, 256, 0, stream>>>(block, true);
        block.additions++;
        return cudaGetLastError();
    }
    if (command == "clear") {
        block.additions = 0;
        return cudaMemsetAsync(block.words, 0, block.bytes, stream);
    }
    if (command == "check")
        return check(block);
    if (command == "prefetch")
        return cudaMemPrefetchAsync(block.words, block.bytes, GPU, 0, stream);
    if (command == "free")
        return cudaFree(block.words);
    return cudaMemAdvise(block.words, block.bytes, ADVICE.at(command), GPU);
}

static int run(const std::string &command, std::istream &words)
{
    int status = 0;
    void *memory = nullptr;
    if (command == "alloc") {
        size_t bytes = next<size_t>(words) * MIB;
        if ((status = cudaMallocManaged(&memory, bytes)) == 0)
            blocks.push_back({static_cast<unsigned *>(memory), bytes, 0});
    } else if (command == "malloc") {
        status = cudaMalloc(&memory, next<size_t>(words) * MIB);
    } else if (command == "churn") {
        for (int rounds = next<int>(words); rounds > 0 && !status; rounds--)
            status = cudaMallocManaged(&memory, 256 * MIB) ?: cudaFree(memory);
    } else if (command != "info") {
        for (Block &block : blocks)
            status = status ?: apply(command, block);
    }
    if (command == "free")
        blocks.clear();
    cudaGetLastError();
    return status ?: cudaStreamSynchronize(stream);
}

// Only `info` asks for the free memory, since that makes the limiter look for freed ranges.
int main()
{
    must(cudaStreamCreate(&stream));
    serve([](const std::string &command, std::istream &words) {
        double began = now();
        int status = run(command, words);
        double ms = (now() - began) * 1000;
        size_t free = 0, total = 0;
        if (command == "info")
            must(cudaMemGetInfo(&free, &total));
        printf("{\"status\":%d,\"ms\":%.3f,\"free\":%zu}\n", status, ms, free);
    });
}
