"""Takes a tensor of 1 GiB from another process, and prints the slice's use at each step."""

import json
import os

import torch
from torch import multiprocessing


def used():
    free, total = torch.cuda.mem_get_info()
    return total - free


def produce(pipe):
    tensor = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    pipe.send("allocated")
    pipe.recv()
    pipe.send(tensor)
    pipe.recv()


def main():
    steps = {"alone": used()}
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    producer = context.Process(target=produce, args=(theirs,))
    producer.start()
    ours.recv()
    steps["allocated"] = used()
    ours.send("send it")
    tensor = ours.recv()
    steps["imported"] = used()
    producer.kill()
    producer.join()
    steps["owner_killed"] = used()
    del tensor
    torch.cuda.empty_cache()
    steps["let_go"] = used()
    print(json.dumps(steps), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
