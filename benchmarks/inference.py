"""Fitting, testing and identification, always on cells from the Gillespie simulator."""

import time

import numpy as np
import pandas as pd
import sympy

import symscm
from benchmarks.calibration import PAPER_CASES
from symscm.io.examples import switches


def process_cells(network, count, seed, do=None):
    return symscm.sample(network, count, do, "paths", seed)[[pool.name for pool in network.pools]]


def started_off(network, seed):
    """Each rate three times too high or too low."""
    random = np.random.default_rng(seed)
    return network.with_parameters(
        {rate: network.values[rate] * 3.0 ** random.choice([-1, 1]) for rate in network.parameters}
    )


def true_value(network, label):
    """Of a summary's row: a rate or a weighted sum of rates, perhaps over another rate."""
    values = {symbol.name: value for symbol, value in network.values.items()}
    top, _, bottom = label.partition(" / ")
    terms = (term.rpartition("*") for term in top.strip("()").split(" + "))
    return sum(float(weight or 1) * values[name] for weight, _, name in terms) / values.get(
        bottom, 1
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


def without_edge(network, parent, child):
    parent, child = sympy.symbols([parent, child])
    return network.replace(
        reactions=[r for r in network.reactions if not (r.rate.has(parent) and child in r.change)]
    )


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


def confounded(separation):
    """Z -> X -> M -> Y, with U acting on X and on Y. Each tier is ``separation`` times faster."""
    x, m, y = separation, separation**2, separation**3
    proteins = {
        "U": ({"S": 0.5}, {"": 0.5}),
        "Z": ({"S": 0.5}, {"": 0.5}),
        "X": ({"Z": x / 100}, {"U": x / 100}),
        "M": ({"X": m / 100}, {"": m / 2}),
        "Y": ({"M": y / 100}, {"U": y / 100}),
    }
    return switches("confounded", {"S": 1}, proteins)


STRATEGIES = {"backdoor": ["U"], "frontdoor": ["M"], "instrument": ["Z"]}


def identification(network, cause, outcome, choices, count):
    cells, level = process_cells(network, count, 0), round(symscm.equilibrium(network)[cause])
    low, high = symscm.twins(network, [12], {cause: level + 3}, 4000, 1, given={cause: level - 3})[
        outcome
    ].to_numpy()
    rows = {}
    for measured in choices:
        found = symscm.identify(network, cause, outcome, measured, cells)
        rows[str(found.strategy)] = {
            "truth": (high - low).mean() / 6,
            "estimate": found.estimate,
            "low": found.interval[0],
            "high": found.interval[1],
            "regression": found.regression,
            "measured bias": found.estimate - (high - low).mean() / 6,
            "predicted bias": found.memory_bias,
            "flagged": found.biased,
        }
    return pd.DataFrame.from_dict(rows, "index")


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
