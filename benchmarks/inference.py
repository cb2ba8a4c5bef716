"""Fitting, testing and identification, on cells from the Gillespie simulator or a closed form.

python -m benchmarks.inference [smooth] [hard] [courses] [identify] [--repetitions 100] [--models toggle]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import symscm
from benchmarks.calibration import PAPER_CASES
from tests.inference.course_models import COURSE_MODELS, truth_of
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


def loaded(text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model.ant").write_text(text)
        return symscm.load(path)


def hard_checks(name):
    """From a Generator to a check of 1,000 cells, and the true value of each row of its summary."""
    model = HARD_MODELS[name]
    network = loaded(model.text)

    def checked(random):
        cells = model.cells(network, 1000, random)
        return symscm.check(off_by_up_to_2(network, random), cells, measurements=model.measurements)

    return checked, lambda label: model.instruments.get(label) or true_value(network, label)


def course_checks(name):
    """The same for a time course. Each coefficient of variation starts off as the rates do."""
    model = COURSE_MODELS[name]
    network = loaded(model.text).with_variation(model.variation)

    def checked(random):
        data, start = model.data(random), off_by_up_to_2(network, random)
        cvs = {k: cv * 2 ** random.uniform(-1, 1) for k, cv in model.variation.items()}
        return symscm.check(start.with_variation(cvs), data)

    return checked, truth_of(model, network).__getitem__


def off_by_up_to_2(network, random):
    factors = 2 ** random.uniform(-1, 1, len(network.rates))
    rates = zip(network.rates, factors, strict=True)
    return network.with_parameters({rate: network.values[rate] * x for rate, x in rates})


def report_coverage(name, checked, truth, repetitions):
    """An unknown with no interval counts as missed."""
    covered, rejected, methods, began = {}, [], set(), time.process_time()
    for seed in range(repetitions):
        result = checked(np.random.default_rng(seed))
        for label, row in result.fit.summary().iterrows():
            covered.setdefault(label, []).append(row.low <= truth(label) <= row.high)
        rejected.append(result.rejected)
        methods.add(result.fit.method)
    each = ", ".join(f"{label} {np.mean(hits):.2f}" for label, hits in covered.items())
    print(
        f"{name}, {repetitions} fits: coverage {np.concatenate(list(covered.values())).mean():.3f} "
        f"({each}); rejected {np.mean(rejected):.3f}; {', '.join(sorted(methods))}; "
        f"{(time.process_time() - began) / repetitions:.2f} s",
        flush=True,
    )


def hard(options):
    print("\n90% intervals, and the true network's rejections at the 5% level, with 1,000 cells")
    for name in (name for name in HARD_MODELS if name in options.models):
        report_coverage(name, *hard_checks(name), options.repetitions)


def courses(options):
    print("\nThe same for time courses of cells that differ")
    for name in (name for name in COURSE_MODELS if name in options.models):
        report_coverage(name, *course_checks(name), options.repetitions)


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
    parts = {part.__name__: part for part in (smooth, hard, courses, identify)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--repetitions", type=int, default=100)
    models = [*HARD_MODELS, *COURSE_MODELS]
    parser.add_argument("--models", nargs="+", default=models, choices=models)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
