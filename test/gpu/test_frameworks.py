"""Frameworks run unchanged, and size themselves from the slice."""

import json

import pytest
from harness import ALLOCATORS, GIB, MIB, PYTHON, Peak, may_take_descriptors


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_pytorch(host, allocator):
    container = host.start(memory="4g")
    source = """
import json, torch
x = torch.ones(2048, 2048, device="cuda")
product = (x @ x)[0, 0].item()
held = []
try:
    for _ in range(24):
        held.append(torch.ones(256 << 20, dtype=torch.uint8, device="cuda"))
except torch.OutOfMemoryError:
    pass
pieces = len(held)
del held
again = torch.ones(2 << 30, dtype=torch.uint8, device="cuda")[-1].item()
print(json.dumps([torch.cuda.get_device_properties(0).total_memory, product, again, pieces]))
"""
    with Peak(container.driver_bytes) as peak:
        *facts, pieces = container.python(source, {"PYTORCH_CUDA_ALLOC_CONF": allocator})
    assert facts == [4 * GIB, 2048, 1]
    assert 11 <= pieces <= 14
    assert 0 < peak.value <= 4 * GIB


def test_pytorch_empties_its_cache_and_retries(host):
    """With 15 GiB in PyTorch's cache, 10 GiB more fit in 24 GiB only once the cache is freed."""
    retries, cached = host.start(memory="25757220864b").python("""
import json, torch
blocks = [torch.empty(512 << 20, dtype=torch.uint8, device="cuda") for _ in range(29)]
del blocks[2:]
free, total = torch.cuda.mem_get_info()
torch.empty(10_882_121_728, dtype=torch.uint8, device="cuda")
print(json.dumps([torch.cuda.memory_stats()["num_alloc_retries"], total - free]))
""")
    assert retries == 1
    assert abs(cached - 16_265_873_408) < 512 * MIB


def test_a_model_server_takes_its_fraction_of_the_slice(host):
    total, free, left = host.start(memory="8g").python("""
import json, torch
torch.zeros(1, device="cuda")
free, total = torch.cuda.mem_get_info()
cache = torch.empty(int(0.9 * total) - (total - free), dtype=torch.uint8, device="cuda")
print(json.dumps([total, free, torch.cuda.mem_get_info()[0]]))
""")
    assert total == 8 * GIB
    assert 7 * GIB < free < total
    assert abs(left - 0.1 * total) < 4 * MIB


def test_jax(host):
    pool, product = host.start(memory="8g").python("""
import jax, json
x = jax.numpy.ones((1024, 1024))
print(json.dumps([jax.devices("gpu")[0].memory_stats()["bytes_limit"], float((x @ x)[0, 0])]))
""")
    assert product == 1024
    assert abs(pool - 6 * GIB) < 16 * MIB


def test_cupy(host):
    assert host.start(memory="2g").python("""
import cupy, json
try:
    cupy.empty(6 << 30, "uint8")
    refused = False
except cupy.cuda.memory.OutOfMemoryError:
    refused = True
print(json.dumps([cupy.cuda.Device().mem_info[1], int(cupy.arange(1000).sum()), refused]))
""") == [2 * GIB, 499500, True]


def test_torchrun_workers_share_one_budget(host):
    container = host.start(memory="4g")
    output = container.output(
        *(PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2"),
        *("--master-addr=127.0.0.1", "/scripts/workers.py"),
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert json.loads(output.splitlines()[-1]) == {"succeeded": 1, "listed": 2}


@pytest.mark.parametrize("allocator", ALLOCATORS[:2])
def test_a_shared_tensor_is_charged_once_until_its_last_holder_lets_go(host, allocator):
    container = host.start(memory="4g", edit=may_take_descriptors)
    output = container.output(
        PYTHON, "/scripts/sharing.py", env={"PYTORCH_CUDA_ALLOC_CONF": allocator}
    )
    used = json.loads(output.splitlines()[-1])
    print(used)
    slack = 48 * MIB  # an expandable segment grows by 20 MiB
    assert abs(used["imported"] - used["allocated"]) <= 2 * MIB
    assert abs(used["owner_killed"] - used["alone"] - GIB) <= slack
    assert abs(used["let_go"] - used["alone"]) <= 2 * MIB
