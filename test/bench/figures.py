"""The benchmark's statistics, and the lines in which it prints them."""

import math
import random
import statistics


def report(label, **figures):
    shown = (f"{k}={v:.2f}" if isinstance(v, float) else f"{k}={v}" for k, v in figures.items())
    print(f"{label:48}", *shown, flush=True)


def p99(values):
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]


def span(ordered, skipped):
    return f"{ordered[skipped]:.3f}-{ordered[-1 - skipped]:.3f}"


def median_interval(ordered):
    """Where the true median lies with 95% confidence, whatever the distribution."""
    count = len(ordered)
    skipped = outside = 0
    while (outside := outside + math.comb(count, skipped)) * 40 <= 2**count:
        skipped += 1
    return span(ordered, skipped - 1) if skipped else "none"


def compare(label, subjects, measure, rounds):
    """Measures the subjects in interleaved rounds, so that drift affects all alike.

    A ratio is to the first subject's figure of the same round. Figures are microseconds,
    and are returned by subject.
    """
    figures = {name: [] for name in subjects}
    order, chance = list(subjects), random.Random(0)
    for turn in range(rounds):
        order = order[::-1] if turn % 2 else chance.sample(order, len(order))
        for name in order:
            figures[name].append(measure(subjects[name]))
    base = next(iter(figures.values()))
    for name, own in figures.items():
        ratios = sorted(a / b for a, b in zip(own, base))
        spread = {"quartiles": span(ratios, rounds // 4), "interval": median_interval(ratios)}
        against = {} if own is base else {"ratio": f"{statistics.median(ratios):.3f}", **spread}
        report(f"{label}, {name}", median_us=statistics.median(own), rounds=rounds, **against)
    return figures
