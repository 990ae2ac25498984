"""Deterministic training, with copies on a second stream and memory that comes and goes.

training.py eager|graph. Each line of input is a number of steps to add. The answer has the steps so
far and the sum of their losses; after 0 steps, also a digest of the weights.
"""

import hashlib
import json
import os
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # deterministic matrix products
import torch
from torch import nn

WIDTH, ROWS, LAYERS, BATCHES = 2048, 2048, 6, 7


class Training:
    def __init__(self):
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(True)
        layers = [(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH)) for _ in range(LAYERS)]
        self.model = nn.Sequential(*(part for layer in layers for part in layer)).cuda()
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-4, capturable=True)
        self.data = torch.randn(BATCHES, ROWS, WIDTH).pin_memory()
        self.batch = self.data[0].cuda()
        self.losses = torch.zeros((), dtype=torch.float64, device="cuda")
        self.side = torch.cuda.Stream()
        self.graph = None
        self.steps = 0

    def learn(self):
        self.optimizer.zero_grad()
        loss = (self.model(self.batch) - self.batch).square().mean()
        loss.backward()
        self.optimizer.step()
        self.losses += loss.detach()

    def capture(self):
        """PyTorch needs a few steps on a side stream before it can capture one."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.side):
            for _ in range(3):
                self.learn()
        torch.cuda.synchronize()
        self.optimizer.zero_grad()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.learn()

    def step(self):
        main = torch.cuda.current_stream()
        with torch.cuda.stream(self.side):
            arriving = self.data[self.steps % BATCHES].cuda(non_blocking=True)
        main.wait_stream(self.side)
        arriving.record_stream(main)
        self.batch.copy_(arriving)
        if self.graph is None:
            self.learn()
        else:
            self.graph.replay()
        self.steps += 1
        if self.steps % 16 == 0:
            torch.cuda.empty_cache()

    def digest(self):
        weights = torch.cat([part.detach().flatten() for part in self.model.parameters()])
        return hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest()


def main():
    training = Training()
    if sys.argv[1] == "graph":
        training.capture()
    for line in sys.stdin:
        for _ in range(int(line)):
            training.step()
        answer = {"steps": training.steps, "losses": training.losses.item()}
        if int(line) == 0:
            answer["digest"] = training.digest()
        print(json.dumps(answer), flush=True)


main()
