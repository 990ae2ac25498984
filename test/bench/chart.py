"""Draws the benchmark's output: python3 chart.py [shares|priority|swap] <OUTPUT >CHART.svg"""

import argparse
import re
import sys
from collections import defaultdict

from matplotlib import pyplot

ROW = re.compile(r"^(.+), cap (\d+), (\w+) +share=([\d.]+)", re.MULTILINE)
FIGURES = re.compile(r"^(.+), ([^,=]+?) +(\w+=.*)$", re.MULTILINE)
LOADS = {"tiny": "30 µs", "1ms": "1 ms", "huge": "Huge grids", "graph": "Graphs", "long": "250 ms"}
LOAD, CAP = "1ms", 30
EXACT = {"color": "gray", "linestyle": "--", "linewidth": 1}


def read_shares(text):
    shares = defaultdict(dict)
    for name, cap, load, share in ROW.findall(text):
        shares[name][load, int(cap)] = float(share)
    return shares


def draw_shares(text):
    shares = read_shares(text)
    if not shares:
        return None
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


def read_figure(text, cases, key):
    """One figure of the rows "CASE, CONTENDER key=value ...", by contender and case."""
    values = defaultdict(dict)
    for case, contender, rest in FIGURES.findall(text):
        figures = dict(re.findall(r"(\w+)=(\S+)", rest))
        if re.search(cases, case) and key in figures:
            values[contender][case] = float(figures[key])
    return values


def draw_bars(axes, values, contenders, label):
    """A group of bars for each case. A contender has the same colour in every panel."""
    cases = list(dict.fromkeys(case for own in values.values() for case in own))
    height = 0.8 / len(contenders)
    for index, name in enumerate(contenders):
        if own := values.get(name):
            places = [cases.index(case) - 0.4 + (index + 0.5) * height for case in own]
            bars = axes.barh(places, list(own.values()), height, color=f"C{index}", label=name)
            axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
    axes.set_yticks(range(len(cases)), cases)
    axes.set(xlabel=label, ylim=(len(cases) - 0.5, -0.5))
    axes.margins(x=0.12)


def draw_priority(text):
    cases, contenders = r"\d training$| gaps$", ("priority", "no priority", "MPS")
    latencies = read_figure(text, cases, "p99")
    if not latencies:
        return None
    figure, (service, training) = pyplot.subplots(
        1, 2, sharey=True, figsize=(9, 6), layout="constrained"
    )
    service.set_xscale("log")
    draw_bars(service, latencies, contenders, "The service's p99, times its median alone")
    service.axvline(1, **EXACT)
    speeds = read_figure(text, cases, "training")
    draw_bars(training, speeds, contenders, "Training, % of its speed alone")
    figure.legend(*service.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def draw_swap(text):
    times = read_figure(text, r"^(first move out|move out|wake|handover) \d+ GiB$", "s_per_gib")
    if not times:
        return None
    figure, axes = pyplot.subplots(figsize=(9, 4.5), layout="constrained")
    draw_bars(axes, times, ("gpuslice", "cuCheckpointProcess", "pinned copy"), "Seconds a GiB")
    figure.legend(loc="outside upper center", ncols=3)
    return figure


# Each chart, and the part of the benchmark whose output it needs.
CHARTS = {
    "shares": (draw_shares, "peer-caps"),
    "priority": (draw_priority, "priority"),
    "swap": (draw_swap, "swap"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", nargs="?", default="shares", choices=CHARTS)
    chart = parser.parse_args().chart
    draw, part = CHARTS[chart]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": chart})
    figure = draw(sys.stdin.read())
    if figure is None:
        sys.exit(f"The input has no such figures. Give it the output of: npm run bench -- {part}")
    figure.savefig(sys.stdout.buffer, format="svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
