"""Measures gpuslice on this host's first GPU, beside native CUDA and its peers."""

import argparse
from itertools import chain

import pynvml
from contenders import Gpuslice, Mps, Native, Preload
from harness import CARD
from overhead import Overhead
from shares import SHAPES, Shares

OVERHEAD = [
    "calls",
    "models",
    "container-start",
    "start-up",
    "plain-start",
    "crowd-start-up",
    "crowded",
]
SHARES = [
    "many-processes",
    "four-slices",
    "beside-a-hog",
    "alternating",
    "service",
    "service-beside-a-hog",
    "idle-neighbours",
    "weights",
    "weights-alone",
]
PARTS = [*OVERHEAD, "routes", "caps", "training", "peer-caps", *SHARES]


def report(label, **figures):
    shown = (f"{k}={v:.2f}" if isinstance(v, float) else f"{k}={v}" for k, v in figures.items())
    print(f"{label:48}", *shown, flush=True)


def parse():
    parser = argparse.ArgumentParser(prog="npm run bench --", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"all by default: {' '.join(PARTS)}")
    parser.add_argument("--preload", action="append", default=[], metavar="LIBRARY", help="a peer")
    parser.add_argument("--mps", action="store_true", help="start an MPS daemon, as a peer")
    parser.add_argument("--seconds", type=int, default=10, help="over which a share is measured")
    parser.add_argument(
        "--caps", nargs="+", default=["10", "30", "50", "90"], help="10+30: at once"
    )
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="of the load under a cap")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}; choose from {' '.join(PARTS)}")
    return options


def main():
    options = parse()
    peers = [*map(Preload, options.preload), *([Mps()] if options.mps else [])]
    overhead = Overhead([Native(), Gpuslice(), *peers], report)
    shares = Shares(options.seconds, report)
    groups = [[int(cap) for cap in caps.split("+")] for caps in options.caps]
    print(pynvml.nvmlDeviceGetName(CARD), "with driver", pynvml.nvmlSystemGetDriverVersion())

    def measure_caps(contenders):
        for contender in contenders:
            for caps in groups:
                shares.caps(contender, caps, options.shapes)
            contender.close()

    special = {
        "routes": overhead.routes,
        "caps": lambda: measure_caps([Gpuslice()]),
        "training": lambda: shares.training(sorted(chain(*groups), reverse=True)),
        "peer-caps": lambda: measure_caps(peers),
    }
    for part in options.parts or PARTS:
        owner = overhead if part in OVERHEAD else shares
        try:
            (special.get(part) or getattr(owner, part.replace("-", "_")))()
        finally:
            for peer in peers:
                peer.close()


main()
