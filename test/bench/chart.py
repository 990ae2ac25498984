"""Draws the output of `npm run bench -- peer-caps`: python3 chart.py <OUTPUT >docs/shares.svg"""

import re
import sys
from collections import defaultdict

from matplotlib import pyplot

ROW = re.compile(r"^(.+), cap (\d+), (\w+) +share=([\d.]+)", re.MULTILINE)
LOADS = {"tiny": "30 µs", "1ms": "1 ms", "huge": "Huge grids", "graph": "Graphs", "long": "250 ms"}
LOAD, CAP = "1ms", 30
EXACT = {"color": "gray", "linestyle": "--", "linewidth": 1}


def read_shares(text):
    shares = defaultdict(dict)
    for name, cap, load, share in ROW.findall(text):
        shares[name][load, int(cap)] = float(share)
    return shares


def draw(shares):
    figure, (by_cap, by_load) = pyplot.subplots(
        1, 2, sharey=True, figsize=(9, 3.8), layout="constrained"
    )
    width = 0.8 / len(shares)
    for index, (name, own) in enumerate(shares.items()):
        points = sorted((cap, share) for (load, cap), share in own.items() if load == LOAD)
        marker = "osx+"[index % 4]
        by_cap.plot(*zip(*points), marker=marker, fillstyle="none", markersize=8, label=name)
        places = [place - 0.4 + (index + 0.5) * width for place in range(len(LOADS))]
        by_load.bar(places, [own.get((load, CAP), float("nan")) for load in LOADS], width)
    by_cap.plot([0, 100], [0, 100], label="exactly the cap", **EXACT)
    by_cap.set(title=f"Kernels of {LOADS[LOAD]}", xlabel="Cap, %", ylabel="Share of the card, %")
    by_cap.legend(loc="lower right")
    by_load.axhline(CAP, **EXACT)
    by_load.set_xticks(range(len(LOADS)), LOADS.values())
    by_load.set(title=f"A cap of {CAP}", xlabel="Load")
    return figure


def main():
    shares = read_shares(sys.stdin.read())
    if not shares:
        sys.exit("The input has no shares. Give it the output of: npm run bench -- peer-caps")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shares"})
    draw(shares).savefig(sys.stdout.buffer, format="svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
