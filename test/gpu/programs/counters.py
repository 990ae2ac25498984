"""Keeps 1 GiB or more of counters in a framework: counters.py jax|cupy|shared.

Each line of input is answered as pattern.cu answers `check`: with the number of wrong counters.
Then all of them go up by one. Each starts from its own index.
"""

import json
import sys
from itertools import count

COUNTERS = 1 << 28  # of 4 bytes
PART = 1 << 24  # compared at once, since PyTorch sums a comparison in 8 bytes for each counter
SIDE = 4096  # of the texture, whose counters a float holds exactly
SHARED, SHARED_COUNTERS = 4, 1 << 24

READ_TEXTURE = """
extern "C" __global__ void read_texture(float *out, cudaTextureObject_t image) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    out[y * gridDim.x * blockDim.x + x] = tex2D<float>(image, x, y);
}
"""


def in_jax():
    import jax

    def indexes():
        return jax.lax.iota("int32", COUNTERS)

    @jax.jit
    def advance(counters, turn):
        return (counters != indexes() + turn).sum(), counters + 1

    with jax.default_device(jax.devices("gpu")[0]):
        counters = indexes()
        for turn in count():
            wrong, counters = advance(counters, turn)
            yield int(wrong)


def in_a_texture():
    import cupy
    from cupy.cuda import runtime, texture

    def pixels(turn):
        indexes = cupy.arange(SIDE * SIDE, dtype="int32").reshape(SIDE, SIDE)
        return ((indexes + turn) % (SIDE * SIDE)).astype("float32")

    channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
    array = texture.CUDAarray(channel, SIDE, SIDE)
    array.copy_from(pixels(0))
    resource = texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array)
    sampling = texture.TextureDescriptor(
        (runtime.cudaAddressModeClamp, runtime.cudaAddressModeClamp),
        runtime.cudaFilterModePoint,
        runtime.cudaReadModeElementType,
    )
    image = texture.TextureObject(resource, sampling)
    read, found = cupy.RawKernel(READ_TEXTURE, "read_texture"), cupy.empty((SIDE, SIDE), "float32")
    for turn in count():
        read((SIDE // 256, SIDE), (256,), (found, image))
        wrong = int((found != pixels(turn)).sum())
        array.copy_from(pixels(turn + 1))
        yield wrong


def in_an_array(counters, arange):
    """`counters` is CuPy's or PyTorch's, and arange(first, end) makes another of that kind."""
    parts = {first: counters[first : first + PART] for first in range(0, len(counters), PART)}
    for first, part in parts.items():
        part[:] = arange(first, first + PART)
    for turn in count():
        wrong = 0
        for first, part in parts.items():
            wrong += int((part != arange(first + turn, first + turn + PART)).sum())
        counters += 1
        yield wrong


def in_cupy():
    import cupy

    def arange(first, end):
        return cupy.arange(first, end, dtype="int32")

    managed = cupy.ndarray(COUNTERS // 4, "int32", cupy.cuda.malloc_managed(COUNTERS))
    arrays = [in_an_array(each, arange) for each in (cupy.empty(COUNTERS, "int32"), managed)]
    return map(sum, zip(*arrays, in_a_texture()))


def torch_arange(first, end):
    import torch

    return torch.arange(first, end, dtype=torch.int32, device="cuda")


def add_to_shared(pipe):
    """The second process. It has counters of its own too."""
    import torch

    shared = []
    for wrong in in_an_array(torch_arange(0, COUNTERS // 2), torch_arange):
        shared += pipe.recv()
        for tensor in shared:
            tensor.add_(1)
        torch.cuda.synchronize()
        pipe.send(wrong)


def in_shared_tensors():
    """One more tensor is shared at each turn, so some are shared only after they have moved."""
    import torch
    from torch import multiprocessing

    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=add_to_shared, args=(theirs,), daemon=True).start()
    theirs.close()
    tensors = [torch_arange(0, SHARED_COUNTERS) for _ in range(SHARED)]
    own = in_an_array(torch_arange(0, COUNTERS // 2), torch_arange)
    torch.cuda.synchronize()
    for turn in count():
        ours.send(tensors[turn : turn + 1])
        wrong = ours.recv() + next(own)
        for tensor in tensors[turn + 1 :]:
            tensor.add_(1)
        expected = torch_arange(turn + 1, turn + 1 + SHARED_COUNTERS)
        wrong += sum(int((tensor != expected).sum()) for tensor in tensors)
        torch.cuda.synchronize()
        yield wrong


if __name__ == "__main__":
    checks = {"jax": in_jax, "cupy": in_cupy, "shared": in_shared_tensors}[sys.argv[1]]()
    for _ in sys.stdin:
        print(json.dumps({"wrong": next(checks)}), flush=True)
