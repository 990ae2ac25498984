"""Processes die at random moments, while they are throttled."""

import random
import time

import pytest
from harness import GIB, MIB, Peak, card_used, until

pytestmark = pytest.mark.alone
KILLS = 40


def test_kills_leave_nothing_behind(host):
    def victim():
        busy = chance.random() < 0.5
        program = container.program("load" if busy else "routes")
        program.send("info")
        program.send(*(("run", "1ms", time.time(), 60) if busy else ("churn", 10**9)))
        return program

    chance = random.Random(1)
    before = card_used()
    container = host.start(memory="3g", compute=30)
    with Peak(container.driver_bytes) as peak:
        victims = [victim() for _ in range(4)]
        for _ in range(KILLS):
            program = victims.pop(0)
            pid = program.read()["pid"]
            time.sleep(chance.uniform(0, 0.1))
            container.kill(pid)
            program.process.wait()
            victims.append(victim())
        for program in victims:
            container.kill(program.read()["pid"])
    until("the slice to be empty", lambda: container.status()["usedBytes"] == 0)
    until("the card's memory to be back", lambda: card_used() <= before)
    print(f"driver's peak {peak.value // MIB} MiB; card {before // MIB}, then {card_used() // MIB}")
    assert 0 < peak.value <= 3 * GIB
    assert container.status()["throttledSeconds"] > 0
