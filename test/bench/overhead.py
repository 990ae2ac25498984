"""What a limit costs a running program."""

import statistics
import time
from contextlib import contextmanager

from contenders import Control
from figures import compare, report
from harness import MODELS, Host, ask_all

# How many calls a round, and how many rounds. Short rounds leave a machine little time to drift.
CALLS = {
    "launch": (200, 600),
    "malloc-1k": (300, 400),
    "malloc-64m": (8, 400),
    "malloc-async": (1000, 400),
}
QUERIES = {"meminfo": (200, 400)}
STEPS = {"train": (1, 60), "decode": (1, 330)}


def start_pools(containers, command, each, may_fail=()):
    """Several processes in each container, since identical ones differ by a few percent."""
    pools = {name: [] for name in containers}
    for _ in range(each):
        for name, pool in pools.items():
            pool.append(containers[name].spawn(*command))
    for name, pool in list(pools.items()):
        try:
            ask_all(pool, "info")
        except RuntimeError as error:
            if name not in may_fail:
                raise
            report(name, failed=repr(str(error)[-300:]))
            del pools[name]
        containers[name].pin_to_core(2)
    return pools


class Overhead:
    """`contenders` are native, gpuslice and any peers."""

    def __init__(self, contenders, rounds=None, make_host=Host):
        self.contenders = contenders
        self.rounds = rounds
        self.make_host = make_host

    def compare(self, label, subjects, measure, rounds):
        compare(label, subjects, measure, self.rounds or rounds)

    @contextmanager
    def containers(self, contenders, memory_mib=16384):
        with self.make_host() as host:
            yield {each.name: each.start(host, memory_mib=memory_mib) for each in contenders}

    def time_in_pools(self, label, pools, work, count, rounds):
        def measure(pool):
            pool.append(pool.pop(0))
            pool[0].ask("time", work, max(1, count // 10))
            return pool[0].ask("time", work, count)["us"]

        self.compare(label, pools, measure, rounds)

    def time_work(self, command, counts, each):
        native, gpuslice, *peers = self.contenders
        with self.containers([native, gpuslice, Control(), *peers]) as containers:
            pools = start_pools(containers, command, each, [peer.name for peer in peers])
            for work, (count, rounds) in counts.items():
                self.time_in_pools(work, pools, work, count, rounds)

    def calls(self):
        self.time_work(["/programs/calls"], CALLS, 5)
        self.time_work(["/programs/calls"], QUERIES, 1)

    def models(self):
        self.time_work(MODELS, STEPS, 3)

    def start_up(self):
        def alone(container):
            program = container.program("calls")
            elapsed = program.ask("info")["us"]
            program.finish()
            return elapsed

        with self.containers(self.contenders) as containers:
            self.compare("CUDA start-up", containers, alone, 100)

    def plain_start(self):
        with self.containers(self.contenders[:2]) as containers:
            programs = {
                name: container.spawn("taskset", "-c", "2", "/programs/spawn")
                for name, container in containers.items()
            }
            self.compare("starting /bin/true", programs, lambda p: p.ask("time")["us"], 21)

    def crowd_start_up(self):
        def together(container):
            waiting = "echo {}; read go; exec /programs/calls"
            programs = [container.spawn("sh", "-c", waiting) for _ in range(64)]
            for program in programs:
                program.read()
            began = time.perf_counter()
            for program in programs:
                program.send("go")
            ask_all(programs, "info")
            elapsed = time.perf_counter() - began
            for program in programs:
                program.process.stdin.close()
            for program in programs:
                program.finish()
            ended = time.perf_counter() - began - elapsed
            report("  one crowd", all_ready_s=elapsed, all_gone_s=ended)
            return elapsed * 1e6

        with self.containers(self.contenders[:2], 40960) as containers:
            self.compare("64 start-ups at once", containers, together, 4)

    def many_objects(self):
        """A new process each round, since one can be 15% slower than another for its lifetime."""

        def among_objects(container):
            program = container.program("calls")
            program.ask("hold", 30000)
            container.pin_to_core(2)
            figures = [program.ask("time", "malloc-64m", 8)["us"] for _ in range(200)]
            program.ask("hold", 0)
            program.finish()
            return statistics.median(figures)

        with self.containers(self.contenders[:2], 65536) as containers:
            self.compare("64 MiB among 30,000 objects", containers, among_objects, 16)

    def many_processes(self):
        with self.containers(self.contenders[:2], 65536) as containers:
            pools = start_pools(containers, ["/programs/calls"], 4)
            crowds = [container.program("direct", 2, 252) for container in containers.values()]
            if any(crowd.read()["status"] for crowd in crowds):
                raise RuntimeError("the crowd of processes got no memory")
            self.time_in_pools("64 MiB among 256 processes", pools, "malloc-64m", 8, 400)

    def crowded(self):
        self.many_objects()
        self.many_processes()
