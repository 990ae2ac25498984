"""Swap, beside NVIDIA's cuCheckpointProcess calls and a plain pinned copy, the physical limit.

A wake or a handover lasts from the request until a right answer, for which the program reads and
writes all its memory. Seconds a GiB are of the data alone, though the context moves with it.
"""

import statistics
import sys
import time
import traceback
from unittest import SkipTest

from contenders import Native, Swapping
from figures import report
from harness import GIB, MIB, MODELS, ask_all, rate, run_load, until
from overhead import CALLS, STEPS, Overhead
from swap_host import MOVE_TIMEOUT_S, SwapHost
from swap_loads import (
    CARD_GIB,
    CONTEXT_GIB,
    SERVER_GIB,
    Server,
    allocate_beside_moves,
    ask_three_servers,
    check,
    fill,
    left_by_pytorch,
    moved_in,
)

CASES = (
    *("wake", "handover", "copy", "checkpoint"),
    *("servers", "training", "calls", "steps", "neighbour", "left"),
)
ROUNDS = 5
IDLE_S = 1  # after this long a slice counts as idle, and has no turn to finish
LARGE_GIB = 28  # two do not fit on the card, and pin less than half of a host with 128 GiB
BLOCK_MIB = 512


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def report_move(what, gib, who, times, **more):
    median = statistics.median(times)
    report(
        f"{what} {gib} GiB, {who}",
        s_per_gib=f"{median / gib:.4f}",
        median_s=f"{median:.3f}",
        longest_s=f"{max(times):.3f}",
        rounds=len(times),
        **more,
    )


def fill_limit(job):
    """Takes all but 1 GiB of what the limit leaves, in blocks, since an allocation moves whole."""
    for _ in range((job.ask("info")["free"] - GIB) // (BLOCK_MIB * MIB)):
        if not job.ask("take", BLOCK_MIB)["taken"]:
            raise RuntimeError("a job ran out of memory within its limit")


class Swap:
    """Each of `CASES` is a method. `rounds` is for the overheads."""

    def __init__(self, wake_gib, seconds, rounds):
        self.wake_gib = wake_gib
        self.seconds = seconds
        self.overhead = Overhead([Native(), Swapping()], rounds, lambda: SwapHost(16, CARD_GIB))

    def run(self, cases):
        """A case that fails does not cost the later ones their figures, unless it left an Xid."""
        failed = []
        for case in cases:
            began = time.monotonic()
            try:
                getattr(self, case)()
            except SkipTest as reason:
                print(f"# {case} is skipped: {reason}")
            except Exception:  # noqa: BLE001 - printed, and it fails the run
                traceback.print_exc(file=sys.stdout)
                failed.append(case)
            print(f"# {case} took {time.monotonic() - began:.0f} s", flush=True)
        if failed:
            sys.exit(f"These cases of swap failed: {' '.join(failed)}")

    def wake(self):
        for gib in self.wake_gib:
            with SwapHost(gib + CONTEXT_GIB, CARD_GIB) as host:
                server = Server(host, gib)
                unmoved_s = statistics.median(server.check() for _ in range(ROUNDS))
                self.time_moves_out(host, server, gib)
                moved_s = statistics.median(server.check() for _ in range(ROUNDS))
                report(
                    f"a resident answer of {gib} GiB",
                    before_any_move_s=f"{unmoved_s:.4f}",
                    after_moves_s=f"{moved_s:.4f}",
                )
                self.time_wakes(host, server, gib)

    def time_moves_out(self, host, server, gib):
        """As `gpuslice suspend`, so the command's own start is included."""
        times = []
        for _ in range(3):
            times.append(timed(host.suspend, server.name))
            host.resume(server.name)
            server.check()
        report_move("first move out", gib, "gpuslice", times[:1])
        report_move("move out", gib, "gpuslice", times[1:])

    def time_wakes(self, host, server, gib):
        def is_out():
            status = host.swap(server.name)
            return status["state"] == "swapped" and status["swappedBytes"] >= gib * GIB

        before_s = moved_in(host, [server], "seconds")
        host.configure(swap=host.settings["swap"] | {"idleAfter": f"{IDLE_S}s"})
        times = []
        for _ in range(ROUNDS):
            until("the idle slice to move out", is_out, MOVE_TIMEOUT_S)
            times.append(server.check())
        moving_s = (moved_in(host, [server], "seconds") - before_s) / ROUNDS
        report_move("wake", gib, "gpuslice", times, of_it_moving_s=f"{moving_s:.3f}")

    def handover(self):
        """Only as much moves as is needed, so slices change places wholly on a card that holds one."""
        self.time_handovers("handover", SERVER_GIB, SERVER_GIB + CONTEXT_GIB + 0.5)
        self.time_handovers(f"partial handover on {CARD_GIB} GiB, slices of", LARGE_GIB, CARD_GIB)

    def time_handovers(self, label, gib, card_gib):
        def hand_over(turn):
            time.sleep(IDLE_S)
            return servers[turn % 2].check()

        with SwapHost(2 * (gib + CONTEXT_GIB), card_gib) as host:
            servers = [Server(host, gib) for _ in range(2)]
            # The second slice has not been out yet, so it has no host pages.
            report_move(f"first {label}", gib, "gpuslice", [hand_over(0)])
            before = moved_in(host, servers, "bytes")
            times = [hand_over(turn + 1) for turn in range(ROUNDS)]
            moved_gib = (moved_in(host, servers, "bytes") - before) / GIB / ROUNDS
            report_move(label, gib, "gpuslice", times, moved_in_gib=moved_gib)

    def copy(self):
        ways = [("move out", "out"), ("wake", "in")]
        cases = [(what, way, gib) for gib in self.wake_gib for what, way in ways]
        with SwapHost(1) as host:
            program = host.native_pattern()
            for what, way, gib in [*cases, ("handover", "both", SERVER_GIB)]:
                fill(program, gib * 1024).ask("copy", way)
                times = [timed(program.ask, "copy", way) for _ in range(3)]
                report_move(what, gib, "pinned copy", times)

    def checkpoint(self):
        """One round of each, since it is slow. A checkpoint holds as much host RAM as swap does."""

        def wake(program):
            program.ask("restore")
            check(program)

        who = "cuCheckpointProcess"
        for gib in self.wake_gib:
            with SwapHost(gib + CONTEXT_GIB) as host:
                program = fill(host.native_pattern(), gib * 1024)
                report_move("first move out", gib, who, [timed(program.ask, "checkpoint")])
                report_move("wake", gib, who, [timed(wake, program)])
        with SwapHost(2 * (SERVER_GIB + CONTEXT_GIB)) as host:
            coming, going = (fill(host.native_pattern(), SERVER_GIB * 1024) for _ in range(2))
            coming.ask("checkpoint")
            # In turn: a restore needs all of its room at once.
            seconds = timed(going.ask, "checkpoint") + timed(wake, coming)
            report_move("handover", SERVER_GIB, who, [seconds])

    def servers(self):
        report(f"3 servers of {SERVER_GIB} GiB on {CARD_GIB} GiB", **ask_three_servers(30))

    def training(self):
        """A turn is ten handovers long, so this runs for six times `--seconds`."""
        with SwapHost(2 * LARGE_GIB, CARD_GIB) as host:
            containers = [host.start(memory=f"{LARGE_GIB}g", swap="true") for _ in range(2)]
            jobs = [container.spawn(*MODELS) for container in containers]
            ask_all(jobs, "info")
            alone = rate(run_load(jobs[:1], "train", 3)[0], 0.5)
            for job in jobs:
                fill_limit(job)
            jobs[0].ask("time", "train", 1)  # now both have been out, and have host pages
            time.sleep(2 * IDLE_S)  # until the agent has ended the long turn of a first handover
            before, seconds = moved_in(host, containers, "bytes"), 6 * self.seconds
            start = time.time()
            for job in jobs:
                job.send("run", "train", start, seconds)
            shares = [100 * rate(job.read(seconds + MOVE_TIMEOUT_S)) / alone for job in jobs]
            report(
                f"2 training jobs of {LARGE_GIB} GiB on {CARD_GIB} GiB",
                together=sum(shares),
                each="+".join(f"{share:.1f}" for share in shares),
                moved_in_gib=(moved_in(host, containers, "bytes") - before) / GIB,
                seconds=seconds,
            )

    def calls(self):
        self.overhead.time_work(["/programs/calls"], CALLS, 12)

    def steps(self):
        self.overhead.time_work(MODELS, {"train": STEPS["train"]}, 3)

    def neighbour(self):
        report("a slice without swap, while others move", **allocate_beside_moves(handovers=20))

    def left(self):
        report("a swapped-out PyTorch process", **left_by_pytorch())
