// Takes video memory by every route that CUDA has.
//   take ROUTE MIB   in pieces of 256 MiB, until it has that much or one fails
//   free | info | fork | churn N
#include "common.cuh"

#include <functional>
#include <map>
#include <vector>

static const size_t PIECE = 256 * MIB;
static cudaStream_t stream;
static std::vector<void *> blocks;

__global__ void write_pages(char *memory, size_t bytes)
{
    size_t stride = size_t(gridDim.x) * blockDim.x * 4096;
    for (size_t at = size_t(blockIdx.x * blockDim.x + threadIdx.x) * 4096; at < bytes; at += stride)
        memory[at] = 1;
}

__global__ void use_stack(int *out, int pick)
{
    volatile int local[6144];
    for (int i = 0; i < 6144; i++)
        local[i] = i ^ pick;
    if (out)
        *out = local[pick];
}

__global__ void use_heap(void **out)
{
    void *block = malloc(16);
    if (out)
        *out = block;
}

static int keep(int status, void *block)
{
    if (status == 0)
        blocks.push_back(block);
    return status;
}

static int plain(size_t bytes)
{
    void *block = nullptr;
    int status = cudaMalloc(&block, bytes);
    return keep(status, block);
}

static int small_blocks()
{
    int status = 0;
    for (int i = 0; i < 256 && !status; i++)
        status = plain(MIB + 256);
    return status;
}

static int own_pool()
{
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    cudaMemPool_t pool;
    void *block;
    int status = cudaMemPoolCreate(&pool, &properties);
    return status ? status : cudaMallocFromPoolAsync(&block, PIECE, pool, stream);
}

static int mapped(bool release_handle)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemGenericAllocationHandle handle;
    if (int status = DRIVER(cuMemCreate)(&handle, PIECE, &properties, 0))
        return status;
    CUdeviceptr address;
    CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(DRIVER(cuMemAddressReserve)(&address, PIECE, 0, 0, 0));
    must(DRIVER(cuMemMap)(address, PIECE, 0, handle, 0));
    must(DRIVER(cuMemSetAccess)(address, PIECE, &access, 1));
    return release_handle ? DRIVER(cuMemRelease)(handle) : 0;
}

static int graph_node()
{
    cudaMemAllocNodeParams request{};
    request.poolProps.allocType = cudaMemAllocationTypePinned;
    request.poolProps.location.type = cudaMemLocationTypeDevice;
    request.bytesize = PIECE;
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t executable;
    must(cudaGraphCreate(&graph, 0));
    int status = cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &request);
    status = status ? status : cudaGraphInstantiate(&executable, graph);
    return status ? status : cudaGraphLaunch(executable, stream);
}

static int managed()
{
    void *block = nullptr;
    int status = cudaMallocManaged(&block, PIECE);
    if (status == 0)
        write_pages<<<128, 256, 0, stream>>>(static_cast<char *>(block), PIECE);
    return keep(status, block);
}

static int device_heap()
{
    int status = cudaDeviceSetLimit(cudaLimitMallocHeapSize, 24 * PIECE);
    if (status == 0)
        use_heap<<<1, 1, 0, stream>>>(nullptr);
    return status ? status : cudaGetLastError();
}

static const std::map<std::string, std::function<int()>> ROUTES = {
    {"malloc", [] { return plain(PIECE); }},
    {"small", small_blocks},
    {"pitched",
     [] {
         void *block;
         size_t pitch;
         return cudaMallocPitch(&block, &pitch, 1, PIECE / 512);
     }},
    {"array",
     [] {
         cudaArray_t array;
         auto format = cudaCreateChannelDesc<float>();
         return cudaMallocArray(&array, &format, 8192, 8192);
     }},
    {"mipmap",
     [] {
         cudaMipmappedArray_t array;
         auto format = cudaCreateChannelDesc<float>();
         return cudaMallocMipmappedArray(&array, &format, {8192, 8192, 0}, 1);
     }},
    {"async",
     [] {
         void *block;
         return cudaMallocAsync(&block, PIECE, stream);
     }},
    {"pool", own_pool},
    {"mapped", [] { return mapped(false); }},
    {"mapped-released", [] { return mapped(true); }},
    {"graph", graph_node},
    {"managed", managed},
    {"stack",
     [] {
         use_stack<<<1, 1, 0, stream>>>(nullptr, 1);
         return cudaGetLastError();
     }},
    {"heap", device_heap},
    {"contexts",
     [] {
         CUcontext context;
         int status = DRIVER(cuCtxCreate)(&context, nullptr, 0, 0);
         return status ? status : DRIVER(cuCtxPopCurrent)(&context);
     }},
    {"pinned",
     [] {
         void *block;
         return cudaMallocHost(&block, PIECE);
     }},
};

static int take(const std::string &route, size_t bytes)
{
    if (route == "block")
        return plain(bytes);
    bool at_once = route == "stack" || route == "heap";
    size_t pieces = at_once ? 1 : bytes / (route == "contexts" ? 2 * PIECE : PIECE);
    int status = 0;
    for (size_t i = 0; i < pieces && !status; i++) {
        status = ROUTES.at(route)();
        status = status ? status : cudaStreamSynchronize(stream);
    }
    return status;
}

static int free_all()
{
    for (void *block : blocks)
        must(cudaFree(block));
    blocks.clear();
    return 0;
}

static int run(const std::string &command, std::istream &words)
{
    int status = 0;
    if (command == "take") {
        auto route = next<std::string>(words);
        status = take(route, next<size_t>(words) * MIB);
    } else if (command == "free") {
        status = free_all();
    } else if (command == "churn") {
        for (int rounds = next<int>(words); rounds > 0 && !status; rounds--)
            status = plain(2 * MIB * (1 + rounds % 5)) ?: free_all();
    } else if (command == "fork" && fork() == 0) {
        pause();
    }
    cudaGetLastError();
    return status;
}

int main()
{
    int started = cudaFree(nullptr);
    if (started == 0)
        must(cudaStreamCreate(&stream));
    serve([&](const std::string &command, std::istream &words) {
        int status = started ? started : run(command, words);
        size_t free = 0, total = 0;
        cudaDeviceProp properties{};
        cudaMemGetInfo(&free, &total);
        cudaGetDeviceProperties(&properties, 0);
        int pageable = properties.pageableMemoryAccess;
        printf("{\"status\":%d,\"free\":%zu,\"total\":%zu,\"property\":%zu,\"pid\":%d,"
               "\"pageable\":%d}\n",
               status, free, total, properties.totalGlobalMem, getpid(), pageable);
    });
}
