"""Fitting, testing and identification, always on cells from the Gillespie simulator."""

import time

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


def main():
    for name in ("mapk", "igf"):
        summary, coverage, miss = recovery(name)
        print(
            f"\n{name}: coverage {coverage:.3f}; prediction off by {miss:.2f} "
            f"molecules\n{summary.round(4).to_string()}",
            flush=True,
        )
    print("\nShare rejected at the 5% level:", rejections(), flush=True)
    for separation in (12, 1):
        table = identification(confounded(separation), "X", "Y", STRATEGIES.values(), 20_000)
        print(f"\nEach tier {separation} times faster\n{table.round(3).to_string()}", flush=True)
    igf = symscm.load("igf")
    print(
        "\nIGF, AKT on "
        f"Raf\n{identification(igf, 'AKT', 'Raf', [['Ras']], 10_000).round(3).to_string()}"
    )
    for count in (1000, 10_000, 100_000):
        cells, began = process_cells(igf, count, 0), time.perf_counter()
        symscm.fit(started_off(igf, count), cells)
        print(f"Fitting IGF to {count:,} cells: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
