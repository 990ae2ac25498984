"""Priority does no harm. The benchmark measures how well it works."""

import json
import os
import signal
import time
from itertools import pairwise

import pytest
from harness import MODELS, ask_all, rate

pytestmark = pytest.mark.alone

SETTLE_S = 1  # for the classes to see each other


def started(host, program, **request):
    container = host.start(**request)
    running = container.program(program)
    running.ask("info")
    return container, running


def stream_tokens(service, seconds):
    """Tokens of 1.5 ms, with no rest between the replies."""
    service.send("replies", time.time(), seconds, 0, 50, 2)


def stalls(answer, first):
    """The start and end of each interval after `first` in which the load made no progress."""
    points = [point for point in answer["progress"] if point[0] >= first]
    moved = [at for (_, before), (at, after) in pairwise(points) if after > before]
    return list(pairwise([first, *moved, points[-1][0]]))


def longest_stall(answer, first):
    return max(end - start for start, end in stalls(answer, first))


@pytest.mark.parametrize("higher", ["tokens", "graph", "long"])
def test_a_lower_class_makes_progress_every_two_seconds_and_is_not_left_paused(host, higher):
    _, service = started(host, "service" if higher == "tokens" else "load", priority="high")
    batch, load = started(host, "load", priority="low")
    start = time.time()
    load.send("run", "tiny", start, 6.2)
    if higher == "tokens":
        stream_tokens(service, 5.4)
    else:
        service.send("run", higher, start, 5.2)
    answer = load.read()
    print(f"beside {higher}, the longest stall was {longest_stall(answer, SETTLE_S):.2f} s")
    assert longest_stall(answer, SETTLE_S) <= 2
    assert rate(answer, SETTLE_S, 5) < 0.05 * rate(answer, 5.8)
    assert host.slices()[batch.name]["fault"] is None


def test_a_job_that_starts_between_two_busy_classes_does_not_stall_the_higher(host):
    """Beside `low` work alone, the job's time slice would be 50 ms."""
    _, service = started(host, "service", priority="high")
    _, job = started(host, "load", weight=100)
    _, batch = started(host, "load", priority="low")
    start = time.time()
    batch.send("run", "graph", start, 5.5)
    service.send("requests", start, 5.5, "graph", "random")
    job.ask("run", "long", start + 4.5, 0.3)
    latencies = service.read()["latencies_ms"]
    longest = max(latencies[len(latencies) // 2 :])
    print(f"the longest request took {longest:.1f} ms")
    assert longest < 25


@pytest.mark.parametrize("how", ["killed", "stopped", "frozen"])
def test_a_service_that_goes_quiet_releases_the_others(host, how):
    container, service = started(host, "service", priority="high")
    batch, load = started(host, "load", weight=100)
    pid = max(json.loads(container.runc("ps", "--format=json")))
    start = time.time()
    load.send("run", "tiny", start, 2.2)
    stream_tokens(service, 10)
    time.sleep(1.5)
    if how == "frozen":
        container.runc("pause")
    else:
        os.kill(pid, signal.SIGKILL if how == "killed" else signal.SIGSTOP)
    ended = time.time() - start
    answer = load.read()
    print(f"{how}: the next progress came after {stalls(answer, ended)[0][1] - ended:.3f} s")
    assert rate(answer, SETTLE_S, 1.45) < 0.05 * rate(answer, ended + 0.1)
    assert stalls(answer, ended)[0][1] - ended < 0.1  # progress is sampled every 20 ms
    assert batch.status()["yieldedSeconds"] > 0.5


@pytest.mark.parametrize(
    "command, amount", [(["/programs/load"], 800), (MODELS, 100)], ids=["cuda", "pytorch"]
)
def test_results_are_the_same_bit_for_bit(host, command, amount):
    _, service = started(host, "service", priority="high")
    batch = host.start(priority="low", compute=80)
    program = batch.spawn(*command)
    alone = program.ask("digest", amount)
    service.send("replies", time.time(), 30, 1.5, 34, 2)
    assert program.ask("digest", amount) == alone
    assert batch.status()["yieldedSeconds"] > 0.1


def test_contexts_come_and_go_in_every_class(host):
    containers = [host.start(priority=each) for each in ("high", "normal", "low")]
    service = containers[0].program("service")
    cycling = [container.program("load") for container in containers]
    busy = containers[2].program("load")
    ask_all([service, busy, *cycling], "info")
    busy.send("run", "1ms", time.time(), 4)
    service.send("replies", time.time(), 4, 2, 34, 2)
    time.sleep(SETTLE_S)
    assert ask_all(cycling, "cycle", 2) == [{"contexts": 2}] * 3
    assert rate(busy.read()) > 0
    service.read()
    assert containers[2].status()["yieldedSeconds"] > 0.1
    assert [entry["fault"] for entry in host.slices().values()] == [None] * 3
    assert [program.finish() for program in (service, busy, *cycling)] == [0] * 5
