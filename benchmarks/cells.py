"""Cells that differ: the coverage of 90% intervals, the apoptosis page against libRoadRunner, and times."""

import argparse
import itertools
import time

import numpy as np
import pandas as pd

import symscm
from symscm.queries.scoring import coverage
from tests.corpora import CORPORA
from tests.varied_cells import calibration

SIZES = (10, 1000, 10**6)
# At equilibrium an oscillator has no meaning, and a small switch takes ages to get there.
SETTINGS = [
    *((name, size, False) for name in ("cascade", "oscillator", "switch") for size in SIZES),
    *(("cascade", size, True) for size in SIZES),
    ("switch", 10**6, True),
]

TRAIL = CORPORA / "biomodels-dynamic" / "BIOMD0000000220.xml"
HOUR = 3600
SEEN_AT, START, READ = [1.5 * HOUR, 2 * HOUR], 2.5 * HOUR, np.linspace(2, 8, 37) * HOUR
INHIBITED, INHIBITION, NOISE = ("k5", "k10"), 0.01, 0.1
DEATH = symscm.FirstCrossing("CPARP", above=3e5)


def intervals(cells, chosen):
    rows = {}
    for row, ((name, size, at_rest), many) in enumerate(itertools.product(SETTINGS, (False, True))):
        if not chosen or row in chosen:
            began = time.process_time()
            key = name, "at rest" if at_rest else "in time", size, "many" if many else "one"
            rows[key] = calibration(name, size, at_rest, many, cells, seed=100 + row + size)
            print(*key, rows[key], f"{time.process_time() - began:.0f} s", flush=True)
    return pd.DataFrame.from_dict(rows, "index").rename_axis(["network", "seen", "size", "species"])


def death_question(network, readings, **options):
    glow = {"reporter": symscm.Measurement("C8", scale=1, background=20, noise=NOISE, log=True)}
    do = dict.fromkeys(INHIBITED, symscm.Scale(INHIBITION))
    times = {"time": SEEN_AT, "start": START, "read": READ}
    return symscm.counterfactual(
        network,
        {"reporter": readings},
        do,
        measurements=glow,
        species=["CPARP"],
        **times,
        **options,
    )


def peer_cells(count, random):
    """Readings as (cell, time), and cleaved PARP under the drug as (cell, read), from libRoadRunner."""
    import roadrunner

    peer = roadrunner.RoadRunner(str(TRAIL))
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-8, 1e-8
    names, sd = peer.model.getFloatingSpeciesIds(), np.sqrt(np.log1p(0.25**2))
    first, rates = [peer[name] for name in names], {name: peer[name] for name in INHIBITED}
    readings, courses = [], []
    for _ in range(count):
        for name, value in (
            *zip(names, first * random.lognormal(-(sd**2) / 2, sd, len(names)), strict=True),
            *rates.items(),
        ):
            peer[name] = value
        early = np.union1d([0, *SEEN_AT], READ[READ <= START])
        before = np.array(peer.simulate(times=early, selections=["C8", "CPARP"]))
        for name, value in rates.items():
            peer[name] = INHIBITION * value
        after = np.array(peer.simulate(times=READ[READ >= START], selections=["CPARP"]))
        readings.append(
            (before[np.isin(early, SEEN_AT), 0] + 20) * random.lognormal(0, NOISE, len(SEEN_AT))
        )
        courses.append([*before[np.isin(early, READ), 1], *after[1:, 0]])
    return np.array(readings), np.array(courses)


def apoptosis(cells):
    network = symscm.load(TRAIL).with_variation(totals=0.25)
    readings, courses = peer_cells(cells, np.random.default_rng(0))
    answer = death_question(network, readings, draws=100, method="ode", seed=1)
    deaths, truth = (
        answer.outcomes(DEATH).samples[str(DEATH)].to_numpy(),
        DEATH.values(courses, READ),
    )
    chances, dies = np.isfinite(deaths).mean(-1), np.isfinite(truth)
    at_six = (
        answer.samples["CPARP"].sel(time=6 * HOUR).to_numpy(),
        courses[:, READ == 6 * HOUR][:, 0],
    )
    found = {
        "coverage of the time of death": coverage(deaths, truth),
        "coverage of CPARP at 6 h": coverage(*at_six),
    }
    for low, high in itertools.pairwise([0, 0.25, 0.75, 1.01]):
        own = (low <= chances) & (chances < high)
        found[f"chance {low:g} to {min(high, 1):g} ({own.sum()} cells): said"] = chances[own].mean()
        found[f"chance {low:g} to {min(high, 1):g} ({own.sum()} cells): died"] = dies[own].mean()
    return pd.Series(found)


def seconds(work):
    """By the clock, once it is warm."""
    work()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def timings():
    igf, trail = symscm.load("igf"), symscm.load(TRAIL).with_variation(totals=0.25)
    varied = igf.with_variation(totals=0.25)
    seen = symscm.sample(varied, 10_000, seed=0)[[pool.name for pool in igf.pools]]
    works = {
        "IGF: sample 10,000 cells": lambda: symscm.sample(varied, 10_000, seed=0),
        **{
            f"IGF: 10,000 observed cells, {draws} draws each": lambda draws=draws: (
                symscm.counterfactual(varied, seen, {"Ras": 13}, draws, seed=0)
            )
            for draws in (10, 100)
        },
        **{
            f"TRAIL: one cell, 1,000 draws, {method}": lambda method=method: death_question(
                trail, [150, 260], method=method, seed=0
            )
            for method in ("ode", "auto")
        },
    }
    return pd.Series({label: seconds(work) for label, work in works.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        default=["intervals", "timings"],
        help="or apoptosis, which needs libRoadRunner",
    )
    parser.add_argument("--cells", type=int, default=400)
    parser.add_argument("--rows", type=int, nargs="+", help="of the intervals' table, from 0")
    options = parser.parse_args()
    parts = {
        "intervals": lambda: intervals(options.cells, options.rows),
        "apoptosis": lambda: apoptosis(options.cells),
        "timings": timings,
    }
    for part in options.parts:
        print(parts[part]().round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
