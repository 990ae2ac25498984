"""Throttling does no harm. The benchmark measures its accuracy, so the bounds here are wide."""

import time
from ctypes.util import find_library

import pytest
from harness import MODELS, PYTHON, ask_all, rate, run_load, until

pytestmark = pytest.mark.alone


def share_of(program, alone, shape="1ms", seconds=3):
    (answer,) = run_load([program], shape, seconds)
    return 100 * rate(answer) / alone


def rate_alone(host, shape="1ms"):
    container = host.start()
    program = container.program("load")
    program.ask("info")
    (answer,) = run_load([program], shape, 1)
    container.remove()
    return rate(answer, 0.2)


def started(container):
    program = container.program("load")
    return program, program.ask("info")["pid"]


def test_a_cap_of_100_with_a_memory_limit_never_pauses(host):
    alone = rate_alone(host)
    container = host.start(compute=100, memory="2g")
    assert share_of(started(container)[0], alone, seconds=1) > 90
    assert container.status()["throttledSeconds"] == 0


def test_a_cap_alone_holds_for_cooperative_launches_and_leaves_memory_alone(host):
    alone = rate_alone(host, "cooperative")
    container = host.start(compute=50)
    assert 44 < share_of(started(container)[0], alone, "cooperative") < 56
    assert container.program("routes").ask("take", "block", 10240)["status"] == 0


@pytest.mark.skipif(not find_library("EGL"), reason="no EGL loader")
def test_a_cap_holds_for_graphics(host):
    programs = [c.spawn(PYTHON, "/scripts/draw.py") for c in (host.start(), host.start(compute=40))]
    ask_all(programs, "info")
    alone = rate(run_load(programs[:1], "draw", 1)[0])
    share = 100 * rate(run_load(programs[1:], "draw", 4)[0], 2.5) / alone
    print(f"graphics under a cap of 40: {share:.1f}")
    assert 34 < share < 46
    assert programs[1].finish() == 0


@pytest.mark.parametrize(
    "command, amount", [(["/programs/load"], 400), (MODELS, 60)], ids=["cuda", "pytorch"]
)
def test_results_are_the_same_bit_for_bit(host, command, amount):
    throttled = host.start(compute=40)
    programs = [host.start().spawn(*command), throttled.spawn(*command)]
    first, second = (program.ask("digest", amount) for program in programs)
    assert first == second
    assert throttled.status()["throttledSeconds"] > 0


def test_contexts_come_and_go_while_throttled(host):
    container = host.start(compute=50)
    busy, _ = started(container)
    cycling, _ = started(container)
    busy.send("run", "1ms", time.time(), 4)
    assert cycling.ask("cycle", 4) == {"contexts": 4}
    assert rate(busy.read(), 3) > 0
    assert container.status()["throttledSeconds"] > 1
    assert (busy.finish(), cycling.finish()) == (0, 0)


@pytest.mark.parametrize("how", ["signal", "freezer"])
def test_throttling_goes_on_after_a_stop(host, how):
    alone = rate_alone(host)
    container = host.start(compute=50)
    program, pid = started(container)
    program.send("run", "1ms", time.time(), 4.5)
    until("throttling", lambda: container.status()["throttledSeconds"] > 0.5)
    container.kill(pid, "STOP") if how == "signal" else container.runc("pause")
    time.sleep(0.5)
    container.kill(pid, "CONT") if how == "signal" else container.runc("resume")
    assert 40 < 100 * rate(program.read(), 2.7) / alone < 56


def test_a_cpu_quota_does_not_leave_it_paused(host):
    alone = rate_alone(host)
    container = host.start(compute=30)
    program, _ = started(container)
    container.runc("update", "--cpu-period=100000", "--cpu-quota=10000")
    (answer,) = run_load([program], "long", 3)
    steps = [work for _, work in answer["progress"]]
    assert steps[-1] > steps[len(steps) * 2 // 3] > steps[0]
    assert share_of(program, alone, seconds=2) < 35
