"""The cost of calls and of start-up. Contenders take turns, so that drift hits all alike."""

import statistics
import time
from itertools import chain

from harness import MIB, MODELS, Host, Peak, ask_all, card_used

LIMITS = {"memory_mib": 8192}
CALLS = {"launch": 500, "malloc-1k": 2000, "malloc-64m": 20, "malloc-async": 2000}
STEPS = {"train": 3, "decode": 10}
ROUTES = "malloc small pitched array async pool mapped-released graph stack heap contexts managed"


class Overhead:
    def __init__(self, contenders, report):
        self.contenders = contenders
        self.report = report

    def compare(self, label, subjects, measure, rounds):
        """The first subject is native. A ratio is to its figure of the same round."""
        figures = {name: [] for name in subjects}
        for turn in range(rounds):
            for name in list(subjects)[:: -1 if turn % 2 else 1]:
                figures[name].append(measure(subjects[name]))
        for name, own in figures.items():
            ratios = sorted(a / b for a, b in zip(own, figures["native"]))
            quartiles = ratios[len(ratios) // 4], ratios[-1 - len(ratios) // 4]
            self.report(
                f"{label}, {name}",
                median_us=statistics.median(own),
                ratio=f"{statistics.median(ratios):.3f}",
                quartiles="{:.3f} to {:.3f}".format(*quartiles),
            )

    def containers(self, host, most=None, **limits):
        return {c.name: c.start(host, **(LIMITS | limits)) for c in self.contenders[:most]}

    def time_work(self, command, counts, rounds, each):
        """Each contender has several processes, since two alike differ by some percent."""
        with Host() as host:
            containers = self.containers(host)
            pools = {
                name: [c.spawn(*command) for _ in range(each)] for name, c in containers.items()
            }
            ask_all(list(chain(*pools.values())), "info")
            for container in containers.values():
                container.pin_to_core(2)
            for work, count in counts.items():

                def measure(pool, work=work, count=count):
                    pool.append(pool.pop(0))
                    pool[0].ask("time", work, max(1, count // 10))
                    return pool[0].ask("time", work, count)["us"]

                self.compare(work, pools, measure, rounds)

    def calls(self):
        self.time_work(["/programs/calls"], CALLS, 120, 3)
        self.time_work(["/programs/calls"], {"meminfo": 500}, 120, 1)

    def models(self):
        self.time_work(MODELS, STEPS, 60, 2)

    def start_up(self):
        def alone(container):
            program = container.program("calls")
            elapsed = program.ask("info")["us"]
            program.finish()
            return elapsed

        with Host() as host:
            self.compare("CUDA start-up", self.containers(host), alone, 11)

    def container_start(self):
        def no_hooks(config):
            del config["hooks"]

        def start(options):
            with Host() as host:
                return host.start(**options).start_seconds * 1e6

        ways = {"native": {"edit": no_hooks}, "no request": {}, "gpuslice": {"memory": "8g"}}
        self.compare("runc run", ways, start, 7)

    def plain_start(self):
        with Host() as host:
            programs = {
                name: container.spawn("taskset", "-c", "2", "/programs/spawn")
                for name, container in self.containers(host, 2).items()
            }
            self.compare("starting /bin/true", programs, lambda p: p.ask("time")["us"], 21)

    def crowd_start_up(self):
        def together(container):
            programs = [
                container.spawn("sh", "-c", "read go; exec /programs/calls") for _ in range(64)
            ]
            time.sleep(1)
            began = time.perf_counter()
            for program in programs:
                program.send("go")
            ask_all(programs, "info")
            elapsed = time.perf_counter() - began
            for program in programs:
                program.process.stdin.close()
            for program in programs:
                program.finish()
            return elapsed * 1e6

        with Host() as host:
            self.compare(
                "64 start-ups at once", self.containers(host, 2, memory_mib=40960), together, 2
            )

    def crowded(self):
        def allocation(program):
            return program.ask("time", "malloc-64m", 20)["us"]

        with Host() as host:
            containers = self.containers(host, 2, memory_mib=65536)
            programs = {name: container.program("calls") for name, container in containers.items()}

            def among_objects(program):
                program.ask("hold", 30000)
                figure = statistics.median(allocation(program) for _ in range(15))
                program.ask("hold", 0)
                return figure

            self.compare("64 MiB among 30,000 objects", programs, among_objects, 2)
            crowds = [container.program("direct", 2, 255) for container in containers.values()]
            if any(crowd.read()["status"] for crowd in crowds):
                raise RuntimeError("the crowd of processes got no memory")
            self.compare("64 MiB among 256 processes", programs, allocation, 40)

    def routes(self):
        """What the card loses to a process that wants 6 GiB under a limit of 2."""
        for contender in self.contenders[1:]:
            for route in ROUTES.split():
                with Host() as host:
                    container = contender.start(host, memory_mib=2048)
                    before = card_used()
                    with Peak(card_used) as peak:
                        program = container.program("routes")
                        try:
                            error = program.ask(
                                "take", route, 3072 if route == "managed" else 6144
                            )["status"]
                        except RuntimeError:
                            error = "crash"
                self.report(
                    f"{route}, {contender.name}", mib=(peak.value - before) // MIB, error=error
                )
            contender.close()
