"""Work in swapping slices that the tests and the benchmark share."""

import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import SkipTest

from harness import GIB, MIB, MODELS, Peak, card_used, until
from kernel_log import stop_at_xid
from swap_host import MOVE_TIMEOUT_S, SwapHost

CARD_GIB = 40
SERVER_GIB = 16
CONTEXT_GIB = 1  # what a limit needs beside the data


def fill(program, mib):
    program.send("fill", mib)
    if status := program.read(MOVE_TIMEOUT_S)["status"]:
        raise RuntimeError(f"taking {mib} MiB failed with CUDA error {status}")
    return program


def check(program, seconds=MOVE_TIMEOUT_S):
    """The seconds to a right answer, for which the program reads and writes all its memory."""
    began = time.perf_counter()
    program.send("check")
    if wrong := program.read(seconds)["wrong"]:
        raise RuntimeError(f"{wrong} words are wrong in {program.process.args}")
    return time.perf_counter() - began


class Server:
    """A swapping slice that holds `gib` of known words."""

    def __init__(self, host, gib, **request):
        self.container = host.start(memory=f"{gib + CONTEXT_GIB}g", swap="true", **request)
        self.name = self.container.name
        self.program = fill(self.container.program("pattern"), gib * 1024)

    def check(self):
        return check(self.program)


def moved_in(host, slices, figure):
    """The limiters' own total of "moves", "bytes" or "seconds"."""
    return sum(host.swap(each.name)["in"][figure] for each in slices)


def round_trip(host, name, program, movable_bytes):
    """Work that arrives while the slice is suspended waits, and then finds its memory whole."""
    check(program)
    host.suspend(name)
    out = host.swap(name)
    print(f"suspended: {out}")
    assert out["state"] == "suspended"
    assert out["swappedBytes"] >= movable_bytes, f"less than {movable_bytes} bytes moved"
    program.send("check")
    assert not program.has_output(0.5), f"it ran or died while suspended: {program.stderr()}"
    host.resume(name)
    answer = program.read(MOVE_TIMEOUT_S)
    assert answer == {"wrong": 0}, answer
    until("the move in", lambda: host.swap(name)["state"] == "resident", 5)
    print(f"resumed: {host.swap(name)}")


def move_during(host, name, moves, work):
    """Repeats the work while the slice moves that often, out and in by turns, at random moments.

    The work ends at least once between two round trips. Returns the slice's swap status.
    """
    has_worked, has_ended = threading.Event(), threading.Event()

    def move():
        for _ in range(moves // 2):
            has_worked.wait()
            if has_ended.wait(random.uniform(0, 0.03)):
                return
            host.suspend(name)
            host.resume(name)
            stop_at_xid()
            has_worked.clear()
            if has_ended.is_set():
                return

    before = host.swap(name)
    with ThreadPoolExecutor() as pool:
        moving = pool.submit(move)
        try:
            while not moving.done():
                work()
                has_worked.set()
        finally:
            has_ended.set()
            has_worked.set()
            moving.result()  # its error is the likely cause, if the work failed too
    status = host.swap(name)
    print(status)
    for way in ("out", "in"):
        assert status[way]["moves"] - before[way]["moves"] >= moves // 2, f"too few moves {way}"
    return status


def left_by_pytorch():
    """What a PyTorch process has on the card before and after `suspend`, by the driver, in MiB."""
    with SwapHost(8) as host:
        container = host.start(memory="8g", swap="true")
        job = container.spawn(*MODELS)
        job.ask("info")
        before = container.driver_bytes()
        host.suspend(container.name)
        left, unmovable = container.driver_bytes(), host.swap(container.name)["unmovableBytes"]
        host.resume(container.name)
        job.ask("time", "train", 1)
    return {"before_mib": before // MIB, "left_mib": left // MIB, "unmovable_mib": unmovable // MIB}


def ask_three_servers(requests):
    """In random order, on a card that holds two. A wrong word or a failed allocation is an error."""
    with SwapHost(3 * (SERVER_GIB + CONTEXT_GIB), CARD_GIB) as host:
        empty, chance = card_used(), random.Random(0)
        with Peak(card_used) as peak:
            servers = [Server(host, SERVER_GIB) for _ in range(3)]
            times = [chance.choice(servers).check() for _ in range(requests)]
            for server in servers:
                server.check()
        return {
            "right_answers": len(times),
            "median_s": statistics.median(times),
            "longest_s": max(times),
            "moves_in": moved_in(host, servers, "moves"),
            "peak_on_card_mib": (peak.value - empty) // MIB,
        }


def allocate_beside_moves(handovers, gib=4):
    """A slice without swap takes its whole limit again and again, while two others change places.

    `reservedMemory` would leave real room, in which no allocation could fail. So a process outside
    any slice fills the card instead, but for that limit and room for one of the others.
    """
    limit_gib = gib + CONTEXT_GIB
    with SwapHost(2 * limit_gib) as host, ThreadPoolExecutor() as pool:
        ballast = host.native_pattern()
        spare = ballast.ask("info")["free"] - (2 * limit_gib + 1) * GIB
        if spare < 0:
            raise SkipTest(f"it needs {-spare // MIB} MiB more of the card")
        fill(ballast, spare // MIB)
        fixed = host.start(memory=f"{limit_gib}g").program("pattern")
        whole_mib = fixed.ask("info")["free"] // (2 * MIB) * 2
        fill(fill(fixed, whole_mib), 0)  # a failure here has nothing to do with swap
        servers = [Server(host, gib) for _ in range(2)]
        moving = pool.submit(lambda: [servers[turn % 2].check() for turn in range(handovers)])
        statuses = []
        while not moving.done():
            statuses.append(fixed.ask("fill", whole_mib)["status"])
            if statuses[-1] == 0:
                check(fixed)
            fill(fixed, 0)
            time.sleep(random.uniform(0, 0.03))  # the room is free, and must stay so
        moving.result()
        moves_in = moved_in(host, servers, "moves")
    return {"fills": len(statuses), "failed": sum(map(bool, statuses)), "moves_in": moves_in}
