// Holds video memory in which every word is known, as a model server holds its weights.
//   fill MIB   frees what it holds, then takes that much; answers with CUDA's status
//   check      counts the wrong words, and gives each word a new value, so a stale copy shows
//   reset      destroys the context with all its memory; the next command makes a new one
//   info
// For comparison with swap:
//   copy out|in|both       as much as it holds, to or from pinned memory; this spoils the words
//   checkpoint | restore   by NVIDIA's cuCheckpointProcess calls
#include "common.cuh"

#include <algorithm>
#include <vector>

using Word = unsigned long long;

struct Block {
    Word *words;
    size_t bytes;
};

static const size_t BLOCK_BYTES = 512 * MIB;
static std::vector<Block> blocks;
static Word generation;
static __device__ Word wrong_words;

// A word depends on its address, so a page that comes back in the wrong place shows too.
static __device__ Word value_at(const Word *word, Word generation)
{
    return (reinterpret_cast<Word>(word) + generation) * 0x9e3779b97f4a7c15ULL;
}

__global__ void advance(Block block, Word generation, bool check)
{
    size_t stride = size_t(gridDim.x) * blockDim.x, count = block.bytes / sizeof(Word);
    Word wrong = 0;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
        Word *word = block.words + i;
        wrong += check && *word != value_at(word, generation);
        *word = value_at(word, generation + 1);
    }
    if (wrong)
        atomicAdd(&wrong_words, wrong);
}

static void advance_all(bool check)
{
    for (const Block &block : blocks)
        advance<<<4096, 256>>>(block, generation, check);
    generation++;
    must(cudaGetLastError());
    must(cudaDeviceSynchronize());
}

static int fill(size_t bytes)
{
    for (const Block &block : blocks)
        must(cudaFree(block.words));
    blocks.clear();
    for (size_t held = 0; held < bytes; held += BLOCK_BYTES) {
        Block block = {nullptr, std::min(BLOCK_BYTES, bytes - held)};
        if (cudaMalloc(&block.words, block.bytes) != cudaSuccess)
            return cudaGetLastError();
        blocks.push_back(block);
    }
    advance_all(false);
    return 0;
}

// The count is never reset, so one wrong word fails every later check.
static Word check()
{
    Word wrong = 0;
    advance_all(true);
    must(cudaMemcpyFromSymbol(&wrong, wrong_words, sizeof wrong));
    return wrong;
}

// The first call pins the two buffers.
static void copy(bool out, bool in)
{
    static void *pinned[2];
    static cudaStream_t streams[2];
    for (int i = 0; i < 2; i++) {
        if (pinned[i])
            continue;
        must(cudaMallocHost(&pinned[i], BLOCK_BYTES));
        must(cudaStreamCreate(&streams[i]));
    }
    for (const Block &block : blocks) {
        if (out)
            must(cudaMemcpyAsync(pinned[0], block.words, block.bytes, cudaMemcpyDefault,
                                 streams[0]));
        if (in)
            must(cudaMemcpyAsync(block.words, pinned[1], block.bytes, cudaMemcpyDefault,
                                 streams[1]));
    }
    must(cudaDeviceSynchronize());
}

template <class Arguments> static void call_on_self(CUresult (*function)(int, Arguments *))
{
    Arguments defaults = {};
    must(function ? function(getpid(), &defaults) : CUDA_ERROR_NOT_SUPPORTED);
}

int main()
{
    must(cudaFree(nullptr));
    // Looked up now, since other CUDA calls block while the process is locked.
    auto lock = DRIVER(cuCheckpointProcessLock);
    auto checkpoint = DRIVER(cuCheckpointProcessCheckpoint);
    auto restore = DRIVER(cuCheckpointProcessRestore);
    auto unlock = DRIVER(cuCheckpointProcessUnlock);
    cudaGetLastError(); // a driver without them is no error yet
    fill(MIB);          // loads the kernel, whose memory `info` should not count as free
    check();
    fill(0);

    serve([=](const std::string &command, std::istream &words) {
        if (command == "fill") {
            printf("{\"status\":%d}\n", fill(next<size_t>(words) * MIB));
        } else if (command == "check") {
            printf("{\"wrong\":%llu}\n", check());
        } else if (command == "reset") {
            blocks.clear();
            must(cudaDeviceReset());
            puts("{}");
        } else if (command == "copy") {
            auto way = next<std::string>(words);
            copy(way != "in", way != "out");
            puts("{}");
        } else if (command == "checkpoint") {
            call_on_self(lock);
            call_on_self(checkpoint);
            puts("{}");
        } else if (command == "restore") {
            call_on_self(restore);
            call_on_self(unlock);
            puts("{}");
        } else {
            size_t free, total;
            must(cudaMemGetInfo(&free, &total));
            printf("{\"free\":%zu,\"total\":%zu}\n", free, total);
        }
    });
}
