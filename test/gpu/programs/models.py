"""PyTorch work, with the protocol of the C programs.

run train START SECONDS | time train|decode COUNT | digest STEPS | take MIB | info
replies START SECONDS REST_MS, as in service.cu
"""

import hashlib
import json
import os
import sys
import threading
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # deterministic matrix products
import torch


def transformer(layers):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, dropout=0, batch_first=True)
    return torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).cuda()


class Training:
    def __init__(self):
        self.model = transformer(2)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)
        self.batch = torch.randn(64, 256, 512, device="cuda")
        self.steps = 0

    def __call__(self):
        self.optimizer.zero_grad()
        loss = (self.model(self.batch) - self.batch).square().mean()
        loss.backward()
        self.optimizer.step()
        loss.item()
        self.steps += 1


class Decoding:
    """One token for a batch of one: many small kernels, bound by their launches."""

    def __init__(self, layers):
        self.model = transformer(layers).eval()
        self.token = torch.randn(1, 1, 512, device="cuda")
        self.waited_ms = 0

    @torch.no_grad()
    def __call__(self):
        choice = self.model(self.token).argmax()
        launched = time.perf_counter()
        choice.item()
        self.waited_ms += (time.perf_counter() - launched) * 1e3


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


def run(training, start, seconds):
    progress = []

    def watch():
        for tick in range(round(seconds * 50) + 1):
            sleep_until(start + tick / 50)
            progress.append((time.time() - start, training.steps))

    watcher = threading.Thread(target=watch)
    watcher.start()
    sleep_until(start)
    while watcher.is_alive():
        training()
    return {"progress": progress}


def replies(decoding, start, seconds, rest_ms):
    """It keeps its CPU busy between replies, since a hypervisor can be slow to wake an idle one."""
    made, waits_ms, end = [], [], start + seconds
    sleep_until(start)
    while (began := time.time()) < end:
        wanted, times = int(50 * 10 ** (len(made) * 0.618034 % 1)), []
        decoding.waited_ms = 0
        while not times or (len(times) < wanted and time.time() < end):
            decoding()
            times.append((time.time() - began) * 1e3)
        made.append((len(times), times[0], times[-1]))
        if len(times) >= 50:
            waits_ms.append(decoding.waited_ms / len(times))
        rested = min(end, time.time() + len(times) * rest_ms / 1e3)
        while time.time() < rested:
            pass
    return {"replies": made, "waits_ms": waits_ms}


def time_steps(step, count):
    began = time.perf_counter()
    for _ in range(count):
        step()
    return {"us": (time.perf_counter() - began) / count * 1e6}


def digest(steps):
    torch.use_deterministic_algorithms(True)
    training = Training()
    time_steps(training, steps)
    weights = torch.cat([part.detach().flatten() for part in training.model.parameters()])
    return {"digest": hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest()}


def take(held, mib):
    try:
        held.append(torch.empty(mib << 20, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        return {"taken": False}
    return {"taken": True}


def main():
    work = {"train": Training(), "decode": Decoding(12), "reply": Decoding(2)}
    for step in work.values():
        time_steps(step, 3)
    held = []
    commands = {
        "run": lambda name, start, seconds: run(work[name], float(start), float(seconds)),
        "replies": lambda *numbers: replies(work["reply"], *map(float, numbers)),
        "time": lambda name, count: time_steps(work[name], int(count)),
        "digest": lambda steps: digest(int(steps)),
        "take": lambda mib: take(held, int(mib)),
        "info": lambda: dict(zip(("free", "total"), torch.cuda.mem_get_info())),
    }
    for line in sys.stdin:
        command, *words = line.split()
        print(json.dumps(commands[command](*words)), flush=True)


main()
