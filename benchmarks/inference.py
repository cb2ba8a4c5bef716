"""Fitting, testing and identification, on cells from the Gillespie simulator or a closed form.

python -m benchmarks.inference [smooth] [hard] [identify] [--repetitions 100] [--models toggle]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import symscm
from benchmarks.calibration import PAPER_CASES
from tests.inference.experiments import (
    STRATEGIES,
    confounded,
    identification,
    process_cells,
    started_off,
    true_value,
    without_edge,
)
from tests.inference.hard_models import HARD_MODELS


def recovery(name, repetitions=100):
    network, (do, target) = symscm.load(name), PAPER_CASES[name]
    truth = process_cells(network, 100_000, 10**6, do)[target].mean()
    rows, misses = [], []
    for seed in range(repetitions):
        fitted = symscm.fit(started_off(network, seed), process_cells(network, 1000, seed))
        misses.append(abs(fitted.predict(do).loc[target, "mean"] - truth))
        for label, row in fitted.summary().dropna().iterrows():
            value = true_value(network, label)
            rows.append(
                {
                    "quantity": label,
                    "truth": value,
                    "estimate": row.estimate,
                    "covered": row.low <= value <= row.high,
                }
            )
    table = pd.DataFrame(rows)
    summary = table.groupby("quantity", sort=False).agg(
        truth=("truth", "first"),
        median=("estimate", "median"),
        coverage=("covered", "mean"),
        reported=("covered", "size"),
    )
    return summary, table["covered"].mean(), np.mean(misses)


def rejections(repetitions=100):
    igf, mapk = symscm.load("igf"), symscm.load("mapk")
    cases = {
        "mapk": (mapk, mapk),
        "igf": (igf, igf),
        "igf without AKT -| Raf": (without_edge(igf, "AKT", "Raf"), igf),
    }
    return {
        label: np.mean(
            [
                symscm.check(started_off(tested, seed), process_cells(true, 2000, seed)).rejected
                for seed in range(repetitions)
            ]
        )
        for label, (tested, true) in cases.items()
    }


def hard_fits(name, repetitions, count=1000):
    """Each fit starts with every rate up to twice too high or too low."""
    model = HARD_MODELS[name]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "hard.ant").write_text(model.text)
        network = symscm.load(path)
    covered, rejected, methods, seconds = {}, [], set(), 0.0
    for seed in range(repetitions):
        random = np.random.default_rng(seed)
        cells = model.cells(network, count, random)
        factors = 2 ** random.uniform(-1, 1, len(network.rates))
        start = {k: network.values[k] * x for k, x in zip(network.rates, factors, strict=True)}
        seconds -= time.process_time()
        result = symscm.check(
            network.with_parameters(start), cells, measurements=model.measurements
        )
        for label, row in result.fit.summary().iterrows():
            truth = model.instruments.get(label) or true_value(network, label)
            covered.setdefault(label, []).append(row.low <= truth <= row.high)
        seconds += time.process_time()
        rejected.append(result.rejected)
        methods.add(result.fit.method)
    each = ", ".join(f"{label} {np.mean(hits):.2f}" for label, hits in covered.items())
    return {
        "likelihood": ", ".join(sorted(methods)),
        "coverage": np.mean(list(covered.values())),
        "rejected": np.mean(rejected),
        "seconds": seconds / repetitions,
        "each": each,
    }


def hard(options):
    print("\n90% intervals, and the true network's rejections at the 5% level, with 1,000 cells")
    for name in options.models:
        print(
            "{}: coverage {coverage:.3f} ({each}); rejected {rejected:.3f}; {likelihood}; "
            "{seconds:.2f} s".format(name, **hard_fits(name, options.repetitions)),
            flush=True,
        )


def smooth(options):
    for name in ("mapk", "igf"):
        summary, coverage, miss = recovery(name, options.repetitions)
        print(
            f"\n{name}: coverage {coverage:.3f}; prediction off by {miss:.2f} "
            f"molecules\n{summary.round(4).to_string()}",
            flush=True,
        )
    print("\nShare rejected at the 5% level:", rejections(options.repetitions), flush=True)
    igf = symscm.load("igf")
    for count in (1000, 10_000, 100_000):
        cells, began = process_cells(igf, count, 0), time.perf_counter()
        symscm.fit(started_off(igf, count), cells)
        print(f"Fitting IGF to {count:,} cells: {time.perf_counter() - began:.2f} s")


def identify(options):
    for separation in (12, 1):
        table = identification(confounded(separation), "X", "Y", STRATEGIES.values(), 20_000)
        print(f"\nEach tier {separation} times faster\n{table.round(3).to_string()}", flush=True)
    table = identification(symscm.load("igf"), "AKT", "Raf", [["Ras"]], 10_000)
    print(f"\nIGF, AKT on Raf\n{table.round(3).to_string()}")


def main():
    parts = {part.__name__: part for part in (smooth, hard, identify)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--repetitions", type=int, default=100)
    parser.add_argument("--models", nargs="+", default=list(HARD_MODELS), choices=list(HARD_MODELS))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
