"""Measures gpuslice on this host's first GPU, beside native CUDA and its peers."""

import argparse
import time
from itertools import chain
from pathlib import Path

import memory
import pynvml
import starts
from contenders import Gpuslice, Mps, Native, Preload
from day import Day
from harness import CARD
from overhead import Overhead
from priority import Priority
from shares import SHAPES, Shares
from swap import CASES, Swap


def list_parts(options, peers):
    overhead = Overhead([Native(), Gpuslice(), *peers], options.rounds)
    shares = Shares(options.seconds)
    groups = [[int(cap) for cap in caps.split("+")] for caps in options.caps]
    caps = sorted(chain(*groups), reverse=True)
    return {
        "calls": overhead.calls,
        "models": overhead.models,
        "container-start": lambda: starts.container_start(options.build, options.rounds),
        "prestart": starts.prestart,
        "start-up": overhead.start_up,
        "plain-start": overhead.plain_start,
        "crowd-start-up": overhead.crowd_start_up,
        "crowded": overhead.crowded,
        "routes": lambda: memory.routes([Gpuslice(), *peers]),
        "caps": lambda: shares.caps(groups, options.shapes),
        "training": lambda: shares.training(caps),
        "peer-caps": lambda: shares.caps_in_turn([Gpuslice(), *peers], caps, options.shapes),
        "many-processes": shares.many_processes,
        "four-slices": shares.four_slices,
        "beside-a-hog": shares.beside_a_hog,
        "alternating": shares.alternating,
        "service": shares.service,
        "service-beside-a-hog": shares.service_beside_a_hog,
        "idle-neighbours": shares.idle_neighbours,
        "weights": shares.weights,
        "weights-alone": shares.weights_alone,
        "priority": Priority(options.seconds, peers).run,
        "priority-tails": Priority(options.seconds, peers).run_tails,
        "priority-eager": Priority(options.seconds, peers).run_eager,
        "swap": lambda: Swap(options.gib, options.seconds, options.rounds).run(options.cases),
        "day": Day(options.day_seconds).with_swap_and_priority,
        "day-fixed": Day(options.day_seconds).with_fixed_slices,
    }


def make_parser():
    parser = argparse.ArgumentParser(prog="npm run bench --", description=__doc__)
    parser.add_argument("--preload", action="append", default=[], metavar="LIBRARY", help="a peer")
    parser.add_argument("--mps", action="store_true", help="start an MPS daemon, as a peer")
    parser.add_argument(
        "--build", action="append", default=[], type=Path, help="to compare in container-start"
    )
    parser.add_argument("--rounds", type=int, help="of each overhead, in place of its own number")
    parser.add_argument("--seconds", type=int, default=10, help="over which a share is measured")
    parser.add_argument(
        "--caps", nargs="+", default=["10", "30", "50", "90"], help="10+30: at once"
    )
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="of the load under a cap")
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES, help="of swap")
    parser.add_argument("--gib", nargs="+", type=int, default=[8, 30], help="that swap wakes")
    parser.add_argument("--day-seconds", type=int, default=300, help="of day, and of day-fixed")
    names = " ".join(list_parts(parser.parse_args([]), []))
    parser.add_argument("parts", nargs="*", help=f"all by default: {names}")
    return parser


def main():
    parser = make_parser()
    options = parser.parse_args()
    peers = [*map(Preload, options.preload), *([Mps()] if options.mps else [])]
    parts = list_parts(options, peers)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is called {', '.join(unknown)}; choose from {' '.join(parts)}")

    print(pynvml.nvmlDeviceGetName(CARD), "with driver", pynvml.nvmlSystemGetDriverVersion())
    for name in options.parts or parts:
        began = time.monotonic()
        try:
            parts[name]()
        finally:
            for peer in peers:
                peer.close()
        print(f"# {name} took {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main()
