"""A mixed day under real Docker, on a card that `reservedMemory` makes 40 GiB.

A service, a capped job and a training job run throughout, and three model servers are asked in random
order. Two of those fit. With swap and priority all three run, the service is `high` and training
`low`. With fixed slices only, the least recently used server is removed to start the one that is
asked. That start reads no weights from a disk, so a real one takes longer.
"""

import random
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import SkipTest

import pynvml
from figures import p99, report
from harness import CARD, GPUSLICE, MODELS, PROGRAMS, Program, ask_all, rate, run_load
from kernel_log import stop_at_xid
from machine import Machine
from swap_host import need_host_ram, print_diagnostics, reserved_memory_for, swap_status
from swap_loads import CARD_GIB, CONTEXT_GIB, SERVER_GIB, check, fill

IMAGE = "day"
SERVERS = ("server-a", "server-b", "server-c")
CAP = 20
MEAN_GAP_S = 3  # between requests to the model servers


def docker_run(machine, name, command, **request):
    flags = [f"--annotation=gpuslice.{key}={value}" for key, value in request.items()]
    run = ["docker", "run", "--interactive", "--gpus", "device=0", f"--name={name}", *flags]
    return Program([*machine.enter, *run, IMAGE, *command])


def start_server(machine, name, **request):
    """Its limit includes the context, so that two fit beside the other jobs."""
    program = docker_run(machine, name, ["/programs/pattern"], memory=f"{SERVER_GIB}g", **request)
    return fill(program, (SERVER_GIB - CONTEXT_GIB) * 1024)


class SwappingServers:
    def __init__(self, machine):
        self.machine = machine
        self.programs = {name: start_server(machine, name, swap="true") for name in SERVERS}
        self.moves = {name: self.moves_in(name) for name in SERVERS}

    def moves_in(self, name):
        entries = self.machine.slices()
        return next(swap_status(each)["in"]["moves"] for each in entries if each["name"] == name)

    def ask(self, name):
        """The seconds to a right answer, and whether the server had to be woken."""
        seconds, before = check(self.programs[name]), self.moves[name]
        self.moves[name] = self.moves_in(name)
        return seconds, self.moves[name] > before


class FixedServers:
    def __init__(self, machine):
        self.machine = machine
        self.programs = {name: start_server(machine, name) for name in SERVERS[1:]}

    def ask(self, name):
        began, program = time.perf_counter(), self.programs.pop(name, None)
        was_stopped = program is None
        if was_stopped:
            oldest = next(iter(self.programs))
            self.machine.run("docker", "rm", "--force", oldest)
            self.programs.pop(oldest).finish()
            program = start_server(self.machine, name)
        self.programs[name] = program
        check(program)
        return time.perf_counter() - began, was_stopped


@contextmanager
def docker_host():
    if not shutil.which("dockerd"):
        raise SkipTest("there is no dockerd on the PATH")
    stop_at_xid()
    with tempfile.TemporaryDirectory(prefix="gpuslice-") as path, Machine(Path(path)) as machine:
        machine.write_json("/etc/gpuslice/config.json", {})  # in place of the host's own
        reserved = reserved_memory_for(CARD_GIB, machine.gpuslice("gpus", "--json"))
        machine.write_json("/etc/gpuslice/config.json", {"reservedMemory": reserved})
        machine.start_docker(IMAGE)
        log = machine.log_of(GPUSLICE)
        machine.start_daemon([GPUSLICE, "agent", "--listen=none"], ["grep", "agent started", log])
        try:
            yield machine
        except Exception:
            print_diagnostics([machine.log_of("dockerd"), log], machine.gpuslice)
            raise
    stop_at_xid()


def ask_servers(servers, start, seconds):
    """The same requests at the same moments in every run. One that is due waits for the last."""
    chance, due, answers = random.Random(0), 0, []
    while (due := due + chance.expovariate(1 / MEAN_GAP_S)) < seconds:
        if time.time() > start + seconds:
            break
        time.sleep(max(0, start + due - time.time()))
        answers.append(servers.ask(chance.choice(SERVERS)))
        stop_at_xid()
    return answers


def mean_utilization(has_ended):
    readings = []
    while not (readings and has_ended()):
        time.sleep(0.25)
        readings.append(pynvml.nvmlDeviceGetUtilizationRates(CARD).gpu)
    return statistics.fmean(readings)


def uncapped_rate():
    """Of the capped job's load, outside any slice."""
    load = Program([PROGRAMS / "load"])
    load.ask("info")
    speed = rate(run_load([load], "1ms", 1)[0])
    load.finish()
    return speed


class Day:
    def __init__(self, seconds):
        self.seconds = seconds

    def with_swap_and_priority(self):
        self.run("swap and priority", SwappingServers, "high", "low")

    def with_fixed_slices(self):
        self.run("fixed slices", FixedServers, "normal", "normal")

    def run(self, label, make_servers, of_service, of_training):
        try:
            if make_servers is SwappingServers:
                need_host_ram(len(SERVERS) * SERVER_GIB)
            with docker_host() as machine:
                jobs = [
                    docker_run(
                        machine, "service", ["/programs/service"], memory="1g", priority=of_service
                    ),
                    docker_run(machine, "capped", ["/programs/load"], memory="1g", compute=CAP),
                    docker_run(machine, "training", MODELS, memory="5g", priority=of_training),
                ]
                ask_all(jobs, "info")
                self.measure(label, *jobs, make_servers(machine))
        except SkipTest as reason:
            print(f"# the day with {label} is skipped: {reason}")

    def measure(self, label, service, capped, training, servers):
        """The speeds of training and of the capped job are in percent of their speeds alone."""
        capped_alone = uncapped_rate()
        training_alone = rate(run_load([training], "train", 3)[0], 0.5)
        alone_ms = service.ask("requests", time.time(), 2, "graph", "random")["latencies_ms"]

        start = time.time() + 0.1
        service.send("requests", start, self.seconds, "graph", "random")
        capped.send("run", "1ms", start, self.seconds)
        training.send("run", "train", start, self.seconds)
        # The jobs write as they go, and would stop on a full pipe. After an error nothing waits for
        # these threads, which end with the containers.
        pool = ThreadPoolExecutor(4)
        reads = [pool.submit(job.read, self.seconds + 60) for job in (service, capped, training)]
        utilization = pool.submit(mean_utilization, reads[0].done)
        pool.shutdown(wait=False)
        answers = ask_servers(servers, start, self.seconds)
        served, capped_progress, training_progress = (each.result() for each in reads)

        latencies = served["latencies_ms"]
        report(
            f"day, service, {label}",
            requests=len(latencies),
            median_ms=statistics.median(latencies),
            p99_ms=p99(latencies),
            longest_ms=max(latencies),
            median_alone_ms=statistics.median(alone_ms),
            p99_alone_ms=p99(alone_ms),
        )
        for kind, woken in (("wakes", True), ("resident servers", False)):
            if times := [seconds for seconds, was_woken in answers if was_woken == woken]:
                median_s, longest_s = f"{statistics.median(times):.3f}", f"{max(times):.3f}"
                report(
                    f"day, {kind}, {label}",
                    count=len(times),
                    median_s=median_s,
                    longest_s=longest_s,
                )
        report(
            f"day, the card, {label}",
            utilization=utilization.result(),
            training=100 * rate(training_progress) / training_alone,
            capped=100 * rate(capped_progress) / capped_alone,
            seconds=self.seconds,
        )
