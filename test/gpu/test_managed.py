"""Managed memory over the limit stays in host memory, as it does on a full card.

The driver attributes managed memory to no process, so these tests measure the whole card.
"""

import pytest
from harness import GIB, MIB, OUT_OF_MEMORY, Peak, card_used, until

pytestmark = pytest.mark.alone

LIMIT = 2 * GIB

# What the driver also takes and attributes to no process: part of each context, and page tables.
OVERHEAD_PER_PROCESS = 32 * MIB


def must(program, *commands):
    for command in commands:
        answer = program.ask(command)
        assert answer["status"] == 0, command
    return answer


class CardUse(Peak):
    """The peak growth of the card's used memory during the block. It must be about the limit."""

    def __init__(self, label, processes=1):
        before = card_used()
        super().__init__(lambda: card_used() - before)
        self.label = label
        self.allowed = LIMIT + processes * OVERHEAD_PER_PROCESS

    def __exit__(self, error, *_):
        super().__exit__()
        print(f"{self.label}: the card's use grew by {self.value // MIB} MiB")
        assert error or LIMIT - 300 * MIB < self.value <= self.allowed


def test_no_prefetch_or_advice_brings_the_excess_to_the_card(host):
    container = host.start(memory="2g")
    with CardUse("3 GiB managed") as card:
        program = container.program("managed")
        must(program, "alloc 3072")
        for step in ("clear", "prefetch", "prefer-nothing", "prefer-gpu", "accessed-by"):
            must(program, step, "add", "check")
            print(f"after {step}: {card.read() // MIB} MiB")
        print(f"a pass over 3 GiB: {must(program, 'add')['ms']} ms")
        # Only reads follow: the driver takes about 10 s a GiB to write to "read mostly" pages.
        must(program, "read-mostly", "check", "prefetch", "check", "malloc 200")
    assert container.status()["refusals"] == 0
    assert program.stderr() == ""


def test_a_prefetch_brings_it_to_the_card_once_there_is_room(host):
    container = host.start(memory="2g")
    with CardUse("two processes", processes=2):
        other = container.program("routes")
        assert other.ask("take", "block", 900)["status"] == 0
        owner = container.program("managed")
        on_host_ms = must(owner, "alloc 1024", "prefetch", "add", "add")["ms"]
        assert container.status()["managedBytes"] == 0
        other.finish()
        on_card_ms = must(owner, "prefetch", "add", "add")["ms"]
        assert container.status()["managedBytes"] == GIB
        must(owner, "check")
        assert owner.ask("malloc 1024")["status"] == OUT_OF_MEMORY
    print(f"a pass over 1 GiB: {on_host_ms} ms in host memory, {on_card_ms} ms on the card")
    assert on_card_ms < on_host_ms / 4


def test_the_charge_ends_though_the_process_makes_no_further_call(host):
    container = host.start(memory="2g")
    program = container.program("managed")
    must(program, "info")
    before = container.status()["managedBytes"]
    for advice in ("info", "read-mostly"):
        must(program, "alloc 1024", advice)
        assert container.status()["managedBytes"] == before + GIB
        must(program, "free")
        until("the release", lambda: container.status()["managedBytes"] == before, seconds=5)


def test_cupys_managed_pool(host):
    container = host.start(memory="2g")
    with CardUse("CuPy"):
        sums = container.python("""
import cupy, json
cupy.cuda.set_allocator(cupy.cuda.MemoryPool(cupy.cuda.malloc_managed).malloc)
arrays = [cupy.full(64 << 20, n, "int64") for n in range(6)]
print(json.dumps([int((array[::4096] + 1).sum()) >> 14 for array in arrays]))
""")
    assert sums == [1, 2, 3, 4, 5, 6]
