"""Live resize, the guard and the doctor."""

import json
import subprocess
import time

import pytest
from harness import GIB, GPUSLICE, MODELS, TIMEOUT_S, rate, run_load

pytestmark = pytest.mark.alone

PROOFS = ("memory limit", "memory shown", "compute cap", "weights", "priority")


def test_a_running_pytorch_job_is_resized(host):
    container = host.start(memory="8g")
    job = container.spawn(*MODELS)
    assert job.ask("info")["total"] == 8 * GIB
    assert not job.ask("take", 8192)["taken"]
    alone = rate(run_load([job], "train", 2)[0])

    # libcuda reads the total once, so only a new process sees that change.
    free = job.ask("info")["free"]
    host.gpuslice("update", container.name, "--memory=16g")
    assert job.ask("info")["free"] == free + 8 * GIB
    assert job.ask("take", 8192)["taken"]
    host.gpuslice("update", container.name, "--memory=4g")
    assert job.ask("info")["free"] == 0
    assert not job.ask("take", 4096)["taken"]
    host.gpuslice("update", container.name, "--memory=16g")
    assert container.program("routes").ask("info")["total"] == 16 * GIB

    # The job never rests: after a rest it would get a new burst, and repay it for seconds.
    start = time.time()
    job.send("run", "train", start, 12)
    spans = {}
    for cap, settle_s in (("50", 2), ("25", 0.3), ("75", 0.3), ("max", 0.3)):
        host.gpuslice("update", container.name, f"--compute={cap}")
        first = time.time() - start + settle_s
        spans[cap] = (first, first + 2)
        time.sleep(settle_s + 2)
    answer = job.read()
    shares = {cap: 100 * rate(answer, *span) / alone for cap, span in spans.items()}
    print(shares)
    assert shares == pytest.approx({"50": 50, "25": 25, "75": 75, "max": 100}, abs=5)


def test_the_guard_stops_raw_system_calls_while_a_neighbour_trains(host):
    neighbour = host.start(memory="8g").spawn(*MODELS)
    neighbour.ask("info")
    container = host.start(memory="2g")
    bystander = container.program("routes")
    bystander.ask("info")
    with host.agent():
        neighbour.send("run", "train", time.time(), 3.5)
        offender = container.program("evader")
        offender.ask("hold", 3072)
        began = time.monotonic()
        assert offender.process.wait(10) == 137
        elapsed = time.monotonic() - began
        print(host.gpuslice("top", "--once"), host.gpuslice("gpus"), sep="\n")
        print(f"killed after {elapsed:.2f} s:", host.agent_log.read_text())
    assert elapsed < 2
    assert rate(neighbour.read(), 2.5) > 0
    assert bystander.ask("take", "block", 1024)["status"] == 0


def doctor(host, executable):
    command = [executable, "--config", host.config, "doctor", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
    print(result.stdout, result.stderr)
    statuses = {finding["check"]: finding["status"] for finding in json.loads(result.stdout)}
    return result.returncode, [statuses[name] for name in PROOFS]


def test_the_doctor_passes(host):
    assert doctor(host, GPUSLICE) == (0, ["ok"] * len(PROOFS))


def test_the_doctor_fails_with_a_limiter_that_does_not_know_the_driver(host):
    broken = host.directory / "broken"
    broken.write_bytes(GPUSLICE.read_bytes().replace(b"/dev/nvidiactl\0", b"/dev/nvidiaXXX\0"))
    broken.chmod(0o755)
    code, (*limits, priority) = doctor(host, broken)
    assert (code, limits) == (1, ["fail"] * 4)
    assert priority in ("fail", "warn")  # with ordinary time slices, its stream is slow
