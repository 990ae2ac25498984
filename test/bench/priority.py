"""Priority: a service that works a third of the time, beside training jobs that are always busy.

A service's figures are ratios to the same service alone. Training's are percentages of its speed
with no service, and `of_time_left` divides that by the part of the time that the service left it.
"""

import os
import statistics
import time
from itertools import chain

from contenders import Mps
from figures import p99, report
from harness import MODELS, Host, ask_all, rate

LEAD_S = 1  # training starts this long before the service
IDLE_LEAD_S = 2  # after this long a process counts as idle
TRAINERS = 4
SHORTEST_REPLY = 50
TURN_S = 5

# The kernels of 29 us in a token, and the waits among them. None is the eager PyTorch decoder.
REPLIES = {
    "1 ms tokens": (34, 1),
    "1.5 ms tokens, 6 waits": (50, 6),
    "2 ms tokens": (68, 1),
    "eager decoder": None,
    "8 ms tokens, 6 waits": (275, 6),
}
REQUESTS = (("graph", "fixed"), ("graph", "random"), ("eager", "fixed"), ("eager", "random"))
BUSY_SHAPES = ("train", "graph", "long")


def ms_per_token(answer):
    """A reply that the end of the run cut too short is left out, unless it is the only one."""
    whole = [reply for reply in answer["replies"] if reply[0] >= SHORTEST_REPLY]
    return [total / tokens for tokens, _, total in whole or answer["replies"]]


def first_token_ms(answer):
    return statistics.median(first for _, first, _ in answer["replies"])


def joined(runs):
    """Several results of Jobs.replies as one."""
    answers, speeds = zip(*runs)
    answer = {key: [item for each in answers for item in each[key]] for key in answers[0]}
    return answer, statistics.mean(speeds)


class Jobs:
    """A service's container, and one for each training job. They are idle until asked."""

    def __init__(self, host, trainers, mps=None):
        def start(mps_priority):
            if mps:
                return mps.start(host, env={"CUDA_MPS_CLIENT_PRIORITY": mps_priority})
            return host.start(weight=100)

        self.host = host
        self.service, *self.batch = [start(0), *(start(1) for _ in range(trainers))]
        self.server, self.load = self.service.program("service"), self.service.program("load")
        self.decoder = self.service.spawn(*MODELS)
        self.trainers = [container.spawn(*MODELS) for container in self.batch]
        ask_all([self.server, self.load, self.decoder, *self.trainers], "info")
        self.service.pin_to_core(max(os.sched_getaffinity(0)))  # the decoder is bound by its CPU
        self.speeds = {}

    def set_priorities(self, of_service, of_batch):
        self.host.gpuslice("update", self.service.name, "--priority", of_service)
        for container in self.batch:
            self.host.gpuslice("update", container.name, "--priority", of_batch)

    def beside(self, trainers, seconds, work, lead_s=LEAD_S):
        """Calls work(start) while that many jobs train. Returns its result and their speed."""
        start = time.time() + (lead_s if trainers else 0.05)
        for trainer in self.trainers[:trainers]:
            trainer.send("run", "train", start - lead_s, lead_s + seconds)
        result = work(start)
        return result, sum(rate(each.read(), lead_s) for each in self.trainers[:trainers])

    def training_percent(self, trainers, speed):
        if trainers not in self.speeds:
            self.speeds[trainers] = self.beside(trainers, 1.5, lambda _: None)[1]
        return 100 * speed / self.speeds[trainers]

    def replies(self, shape, trainers, seconds, rest_ms):
        program = self.server if REPLIES[shape] else self.decoder
        words = (seconds, rest_ms, *(REPLIES[shape] or ()))
        return self.beside(trainers, seconds, lambda start: program.ask("replies", start, *words))

    def token_ms(self, shape, seconds):
        """The median time of a token, with no training and no rest between the replies."""
        return statistics.median(ms_per_token(self.replies(shape, 0, seconds, 0)[0]))

    def requests(self, shape, trainers, seconds):
        def ask(start):
            return self.server.ask("requests", start, seconds, *shape)["latencies_ms"]

        return self.beside(trainers, seconds, ask)

    def busy(self, shape, trainers, seconds):
        """The speed of a job in the service's container that is always busy."""
        program = self.decoder if shape == "train" else self.load
        return self.beside(
            trainers, seconds, lambda start: rate(program.ask("run", shape, start, seconds))
        )


class Priority:
    """`seconds` is for a case with priority. The others vary less, and get a part of it."""

    def __init__(self, seconds, peers):
        self.seconds, self.short = seconds, max(1.5, seconds / 5)
        self.mps = next((peer for peer in peers if isinstance(peer, Mps)), None)
        self.alone = {}
        self.wait_alone_ms = None

    def run(self):
        with Host() as host:
            jobs = Jobs(host, TRAINERS)
            self.measure_all(jobs, "no priority", self.short)
            self.measure_overhead(jobs)
            self.measure_all(jobs, "priority", self.seconds, jobs.set_priorities)
        if self.mps:
            with Host() as host:
                self.measure_all(Jobs(host, TRAINERS, self.mps), "MPS", self.short)

    def run_tails(self):
        """Few cases, so that each can have enough replies for a p99."""
        shape = "1 ms tokens"
        with Host() as host:
            jobs = Jobs(host, TRAINERS)
            self.replies_alone(jobs, shape)
            jobs.set_priorities("high", "normal")
            for trainers in (1, TRAINERS):
                self.measure_replies(jobs, "priority", self.seconds, shape, trainers)

    def run_eager(self):
        """Alone and beside training by turns, so that the drift of the CPU affects both alike."""
        shape, turns = "eager decoder", max(1, self.seconds // TURN_S)
        with Host() as host:
            jobs = Jobs(host, 1)
            rest_ms = 2 * jobs.token_ms(shape, 0.5)
            alone, beside = [], []
            for _ in range(turns):
                jobs.set_priorities("normal", "normal")
                alone.append(jobs.replies(shape, 0, TURN_S, rest_ms))
                jobs.set_priorities("high", "normal")
                beside.append(jobs.replies(shape, 1, TURN_S, rest_ms))
            self.record_alone(shape, joined(alone)[0])
            self.report_replies(jobs, "priority", turns * TURN_S, shape, 1, *joined(beside))

    def measure_all(self, jobs, name, seconds, set_priorities=lambda *_: None):
        for shape in REPLIES:
            self.replies_alone(jobs, shape)
        set_priorities("high", "normal")
        for shape in REQUESTS:
            self.measure_requests(jobs, name, max(self.short, seconds / 4), shape)
        for shape in list(REPLIES)[:2]:
            self.measure_replies(jobs, name, seconds, shape, TRAINERS)
        for shape in REPLIES:
            self.measure_replies(jobs, name, seconds, shape, 1)
        set_priorities("normal", "low")
        for shape in BUSY_SHAPES:
            self.measure_busy(jobs, name, max(self.short, seconds * 0.4), shape)

    def replies_alone(self, jobs, shape):
        """The median time of a token and of a first token, with no priority."""
        if shape not in self.alone:
            token_ms = jobs.token_ms(shape, 0.3)
            seconds = self.short if REPLIES[shape] else self.seconds * 0.75
            self.record_alone(shape, jobs.replies(shape, 0, seconds, token_ms)[0])
        return self.alone[shape]

    def record_alone(self, shape, answer):
        if not REPLIES[shape]:
            self.wait_alone_ms = statistics.median(answer["waits_ms"])
        times = ms_per_token(answer)
        token_ms = statistics.median(times)
        self.alone[shape] = token_ms, first_token_ms(answer)
        noise = p99(times) / token_ms
        report(
            f"{shape}, alone", token_ms=f"{token_ms:.3f}", replies=len(times), p99=f"{noise:.3f}"
        )

    def measure_replies(self, jobs, name, seconds, shape, trainers):
        token_ms, _ = self.replies_alone(jobs, shape)
        answer, speed = jobs.replies(shape, trainers, seconds, 2 * token_ms)
        self.report_replies(jobs, name, seconds, shape, trainers, answer, speed)

    def report_replies(self, jobs, name, seconds, shape, trainers, answer, speed):
        token_ms, first_ms = self.alone[shape]
        ratios = [each / token_ms for each in ms_per_token(answer)]
        left = 1 - sum(tokens for tokens, _, _ in answer["replies"]) * token_ms / 1e3 / seconds
        training = jobs.training_percent(trainers, speed)
        report(
            f"{shape}, {trainers} training, {name}",
            replies=len(ratios),
            median=f"{statistics.median(ratios):.3f}",
            p99=f"{p99(ratios):.3f}",
            first_token=first_token_ms(answer) / first_ms,
            training=training,
            of_time_left=training / left,
            **self.by_waits(answer, token_ms),
        )

    def by_waits(self, answer, token_ms):
        """The eager decoder's speed drifts with its CPU's. Its waits for the GPU do not."""
        waits_ms = answer.get("waits_ms", [])
        ratios = [1 + (each - self.wait_alone_ms) / token_ms for each in waits_ms]
        figures = {"median_by_waits": statistics.median, "p99_by_waits": p99} if ratios else {}
        return {name: f"{figure(ratios):.3f}" for name, figure in figures.items()}

    def measure_requests(self, jobs, name, seconds, shape):
        if shape not in self.alone:
            self.alone[shape] = statistics.median(jobs.requests(shape, 0, 0.5)[0])
        latencies, speed = jobs.requests(shape, 1, seconds)
        report(
            f"{shape[0]} requests, {shape[1]} gaps, {name}",
            alone_ms=self.alone[shape],
            median=f"{statistics.median(latencies) / self.alone[shape]:.3f}",
            p99=p99(latencies) / self.alone[shape],
            training=jobs.training_percent(1, speed),
        )

    def measure_busy(self, jobs, name, seconds, shape):
        if ("busy", shape) not in self.alone:
            self.alone["busy", shape] = jobs.busy(shape, 0, self.short)[0]
        own, speed = jobs.busy(shape, 1, seconds)
        keeps = 100 * own / self.alone["busy", shape]
        report(f"always busy, {shape}, {name}", keeps=keeps, other=jobs.training_percent(1, speed))

    def measure_overhead(self, jobs):
        """The service's class alternates, so that drift affects both alike."""
        shape = list(REPLIES)[1]
        figures = {"normal": [], "high": []}

        def idle(start):
            time.sleep(start - time.time())
            return jobs.server.ask("idle", self.short)["cpu_percent"]

        for priority in chain(figures, reversed(figures)):
            jobs.set_priorities(priority, "normal")
            cpu_percent, speed = jobs.beside(1, self.short, idle, IDLE_LEAD_S)
            time.sleep(IDLE_LEAD_S)  # until training no longer counts as busy
            token_ms = jobs.token_ms(shape, 0.5)
            figures[priority].append((token_ms, cpu_percent, speed))
        normal, high = ([*map(statistics.mean, zip(*runs))] for runs in figures.values())
        report("a high service with nobody below it", ratio=f"{high[0] / normal[0]:.3f}")
        report("training beside an idle high service", ratio=f"{normal[2] / high[2]:.3f}")
        report("an idle service's CPU, percent of a core", high=high[1], no_priority=normal[1])
