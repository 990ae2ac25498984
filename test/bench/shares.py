"""Compute shares: each load's throughput as a percentage of the same load alone on the card."""

import statistics
import time
from itertools import chain, product

from contenders import Gpuslice
from figures import p99, report
from harness import MODELS, Host, ask_all, rate, run_load

SHAPES = ("tiny", "1ms", "huge", "graph", "long")
WARM_S = Gpuslice.warm_s
SETTLE_S = 1


def loads(container, count=1, shape="1ms"):
    programs = [
        container.spawn(*MODELS) if shape == "train" else container.program("load")
        for _ in range(count)
    ]
    ask_all(programs, "info")
    return programs


def total_rate(answers, *span):
    return sum(rate(answer, *span) for answer in answers)


def utilization(container):
    query = ("nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits")
    return int(container.output(*query))


def watch_utilization(containers, start, seconds):
    """The readings of nvidia-smi inside each container, one a second."""
    readings = []
    for second in range(int(seconds) - 1):
        time.sleep(max(0, start + second - time.time()))
        readings.append([utilization(container) for container in containers])
    return [f"{statistics.mean(own):.1f} ({min(own)} to {max(own)})" for own in zip(*readings)]


class Shares:
    def __init__(self, seconds):
        self.seconds = seconds
        self.alone = {}

    def native(self, shape, count=1):
        if (shape, count) not in self.alone:
            with Host() as host:
                answers = run_load(loads(host.start(), count, shape), shape, 3)
            self.alone[shape, count] = total_rate(answers, 0.5)
        return self.alone[shape, count]

    def share(self, answers, shape, first, last=None, count=1):
        return (
            100
            * total_rate(answers, first, last or first + self.seconds)
            / self.native(shape, count)
        )

    def report_cap(self, label, answer, shape, warm):
        moments = [warm + second for second in range(self.seconds)]
        each = [self.share([answer], shape, at, at + 1) for at in moments]
        report(
            f"{label}, {shape}",
            share=self.share([answer], shape, warm),
            lowest_second=min(each),
            highest_second=max(each),
        )

    def caps(self, groups, shapes):
        """The caps of one group run at the same time, each in its own container."""
        for shape in shapes:
            self.native(shape)
        for caps in groups:
            with Host() as host:
                programs = [loads(Gpuslice().start(host, compute=cap))[0] for cap in caps]
                warm = WARM_S
                for shape in shapes:
                    for cap, answer in zip(caps, run_load(programs, shape, warm + self.seconds)):
                        self.report_cap(f"gpuslice, cap {cap}", answer, shape, warm)
                    warm = SETTLE_S

    def caps_in_turn(self, contenders, caps, shapes):
        """Each contender in turn has the card to itself, with a new process for each load."""
        for shape, cap, contender in product(shapes, caps, contenders):
            self.native(shape)
            with Host() as host:
                programs = loads(contender.start(host, compute=cap))
                (answer,) = run_load(programs, shape, contender.warm_s + self.seconds)
                programs[0].finish()
            self.report_cap(f"{contender.name}, cap {cap}", answer, shape, contender.warm_s)

    def training(self, caps):
        """One job, alone on the card, whose cap is changed as it runs."""
        self.native("train")
        with Host() as host:
            container = Gpuslice().start(host, compute=caps[0])
            job = loads(container, shape="train")
            for cap in caps:
                host.gpuslice("update", container.name, f"--compute={cap}%")
                (answer,) = run_load(job, "train", WARM_S + self.seconds)
                self.report_cap(f"gpuslice, cap {cap}", answer, "train", WARM_S)

    def measure(self, layout, warm=WARM_S):
        """Runs busy processes in slices given as (request, count). Returns each slice's answers."""
        with Host() as host:
            containers = [host.start(**request) for request, _ in layout]
            groups = [loads(c, count) for c, (_, count) in zip(containers, layout)]
            start = time.time() + 0.05
            for program in chain(*groups):
                program.send("run", "1ms", start, warm + self.seconds)
            shown = watch_utilization(containers, start + warm, self.seconds)
            return [[program.read() for program in group] for group in groups], shown

    def many_processes(self):
        (answers,), shown = self.measure([({"compute": 40}, 8)])
        report(
            "8 processes, cap 40",
            share=self.share(answers, "1ms", WARM_S, count=8),
            share_of_one_process=self.share(answers, "1ms", WARM_S),
            utilization=shown[0],
        )

    def four_slices(self):
        groups, shown = self.measure([({"compute": 25}, 1)] * 4)
        for answers, seen in zip(groups, shown):
            report(
                "one of four slices, cap 25",
                share=self.share(answers, "1ms", WARM_S),
                utilization=seen,
            )

    def beside_a_hog(self):
        (capped, hog), shown = self.measure([({"compute": 30}, 1), ({"weight": 100}, 1)])
        report(
            "cap 30 beside an uncapped hog",
            share=self.share(capped, "1ms", WARM_S),
            hog=self.share(hog, "1ms", WARM_S),
            utilization=shown,
        )

    def alternating(self):
        with Host() as host:
            answers = run_load(loads(host.start(compute=30)), "alternating", 20)
        report("1 s busy, 1 s idle, cap 30", share=self.share(answers, "1ms", 0, 20))

    def serve(self, label, request, hog=None):
        with Host() as host:
            container = host.start(**request)
            (service,) = loads(container)
            hogs = loads(host.start(**hog)) if hog is not None else []
            start = time.time() + 0.05
            for program in hogs:
                program.send("run", "1ms", start, self.seconds + 1)
            service.ask("serve", start, 1)
            service.send("serve", start + 1, self.seconds)
            shown = watch_utilization([container], start + 2, self.seconds - 1)
            latencies = service.read()["latencies_ms"]
            report(
                f"service, {label}",
                median_ms=statistics.median(latencies),
                p99_ms=p99(latencies),
                in_requests=sum(latencies) / self.seconds / 10,
                utilization=shown[0],
                throttled_s=container.status()["throttledSeconds"] if request else 0,
            )

    def service(self):
        self.serve("native", {})
        self.serve("cap 30", {"compute": 30})

    def service_beside_a_hog(self):
        self.serve("native beside a hog", {}, {})
        self.serve(
            "cap 30, weight 1600 beside a hog", {"compute": 30, "weight": 1600}, {"weight": 100}
        )

    def idle_neighbours(self):
        with Host() as host:
            idle = [host.start(compute="3%").program("load") for _ in range(16)]
            busy = loads(host.start(weight=100))
            ask_all(idle, "info")
            answers = run_load(busy, "1ms", 2 + self.seconds)
        report("busy beside 16 idle capped slices", share=self.share(answers, "1ms", 2))

    def weights(self):
        for counts in ((1, 1), (3, 1), (1, 3)):
            groups, shown = self.measure(list(zip(({"weight": 100}, {"weight": 300}), counts)), 2)
            light, heavy = (self.share(answers, "1ms", 2) for answers in groups)
            report(
                f"weights 100:300, processes {counts[0]}:{counts[1]}",
                split=100 * light / (light + heavy),
                shares=f"{light:.1f} {heavy:.1f}",
                utilization=shown,
            )

    def weights_alone(self):
        for weight, count in ((100, 1), (300, 1), (100, 3)):
            self.native("1ms", count)
            with Host() as host:
                answers = run_load(loads(host.start(weight=weight), count), "1ms", 3)
            report(
                f"weight {weight} alone, {count} processes",
                share=self.share(answers, "1ms", 1, 3, count),
            )
