"""PyTorch, JAX and CuPy get right results while their memory moves. Run test_swap.py first."""

import math

import pytest
from harness import ALLOCATORS, GIB, MIB, PYTHON, TIMEOUT_S, ask_all, may_take_descriptors
from swap_host import MOVE_TIMEOUT_S, SwapHost
from swap_loads import check, left_by_pytorch, move_during, round_trip


@pytest.mark.parametrize(
    "allocator, mode",
    [*((each, "eager") for each in ALLOCATORS), (ALLOCATORS[0], "graph")],
    ids=["native", "expandable", "async", "graph"],
)
def test_training_is_the_same_bit_for_bit_through_200_moves(allocator, mode):
    """The same job runs outside any slice, in step with it, so a difference shows when it arises."""

    def train():
        for job in jobs:
            job.send(2)
        moved, unsliced = (job.read(MOVE_TIMEOUT_S) for job in jobs)
        assert moved == unsliced

    env = {"PYTORCH_CUDA_ALLOC_CONF": allocator}
    with SwapHost(4) as host:
        containers = [host.start(env, memory="4g", swap="true"), host.start(env)]
        jobs = [each.spawn(PYTHON, "/scripts/training.py", mode) for each in containers]
        moved, unsliced = ask_all(jobs, 4)
        assert moved == unsliced, "the two differ before any move"
        status = move_during(host, containers[0].name, 200, train)
        moved, unsliced = ask_all(jobs, 0)
        print(moved)
        assert moved == unsliced
        assert moved["steps"] > 200
        assert math.isfinite(moved["losses"])
        assert status["out"]["bytes"] > 100 * 512 * MIB


@pytest.mark.parametrize(
    "framework, allocator",
    [("jax", ""), ("cupy", ""), ("shared", ALLOCATORS[0]), ("shared", ALLOCATORS[1])],
    ids=["jax", "cupy", "shared-tensors", "shared-expandable-tensors"],
)
def test_a_framework_gives_right_results(framework, allocator):
    with SwapHost(6) as host:
        env = {"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {}
        container = host.start(env, may_take_descriptors, memory="6g", swap="true")
        program = container.spawn(PYTHON, "/scripts/counters.py", framework)
        check(program, TIMEOUT_S)  # imports and compiles
        round_trip(host, container.name, program, GIB)
        move_during(host, container.name, 20, lambda: check(program))
        check(program)


def test_a_swapped_out_pytorch_process_leaves_150_mib_at_most():
    figures = left_by_pytorch()
    print(figures)
    assert figures["before_mib"] > 1024
    assert figures["left_mib"] <= 150
