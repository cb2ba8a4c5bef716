"""Scores each counterfactual method against what happened in coupled runs."""

import numpy as np
import pandas as pd
import sympy

import symscm
from symscm.queries.scoring import coverage
from tests.calibration import (
    PAPER_CASES,
    coupled_cells,
    score_paper_case,
    score_random_network,
)

WRONG_RATES = {"mapk": ("v_act_K2_K3", 0.1, 0.5), "igf": ("v_act_AKT_PI3K", 0.01, 0.1)}


def wrong_rate_errors(name, methods, repetitions=50, count=40, seed=0):
    """For each wrong model, the error of the effect on some true cells: of their mean, and of each."""
    network, (do, target), (rate, low, high) = (
        symscm.load(name),
        PAPER_CASES[name],
        WRONG_RATES[name],
    )
    random = np.random.default_rng(seed)
    cells, _ = coupled_cells(network, do, repetitions * count, seed)
    truths = (
        symscm.counterfactual(network, cells, do, 1000, "paths", random, runs=30_000)
        .effect[target]
        .mean("draw")
        .to_numpy()
    )
    # One active form cannot tell a wrong rate from another total, so the prior names rates alone.
    priors = {"auto": {"prior": symscm.Prior(rates=0.1, totals=0)}, "gaussian": {}}
    rows = []
    for own in np.arange(len(cells)).reshape(repetitions, count):
        wrong = {rate: random.uniform(low, high)}
        effects = {
            "direct simulation": symscm.equilibrium(network, wrong | do)[target]
            - symscm.equilibrium(network, wrong)[target]
        }
        for method in methods:
            answer = symscm.counterfactual(
                network, cells.iloc[own], do, 1000, method, random, given=wrong, **priors[method]
            )
            effects[method] = answer.effect[target].mean("draw").to_numpy()
        errors = {method: effect - truths[own] for method, effect in effects.items()}
        rows.append(
            {("mean effect", m): abs(e.mean()) for m, e in errors.items()}
            | {("each cell", m): abs(e).mean() for m, e in errors.items()}
        )
    return pd.DataFrame(rows)


def undeclared_coverage(name, changes=60, count=30, seed=0, inactive=False):
    """Coverage where the cells have one rate or total changed by up to 2x, and nobody says so."""
    network, (do, target) = symscm.load(name), PAPER_CASES[name]
    random, shares = np.random.default_rng(seed), []
    totals = [pool.species[-1].name for pool in network.pools]
    measured = [s.name for pool in network.pools for s in pool.species[: 1 + inactive]]
    for _ in range(changes):
        factor = 2 ** random.uniform(-1, 1)
        if random.random() < 0.5:
            truth = {random.choice([rate.name for rate in network.rates]): symscm.Scale(factor)}
        else:
            truth = {random.choice(totals): symscm.Initial(round(100 * factor))}
        pair = symscm.twins(network, [100], do, count, random, given=truth)
        cells = {species: pair[species][0, :, 0] for species in measured}
        answer = symscm.counterfactual(network, cells, do, 500, seed=random)
        shares.append(coverage(answer.samples[target].to_numpy(), pair[target][1, :, 0].to_numpy()))
    return np.mean(shares)


def spread_errors():
    """Gaussian blocks against 100,000 exact runs: the worst relative error over their species."""
    a, b, c, e, s, p = sympy.symbols("A B C E S P")
    steps = [(e + s, c, 0.01 * e * s), (c, e + s, c), (c, e + p, c / 2), (p, s, 0.3 * p)]
    networks = [
        symscm.load("feedback"),
        symscm.Network(
            "enzyme", [symscm.Reaction(*step) for step in steps], {e: 150, s: 400, c: 0, p: 0}
        ),
        symscm.Network(
            "bursts",
            [
                symscm.Reaction(None, 3 * a, 20),
                symscm.Reaction(2 * a, b, a * (a - 1) / 50),
                symscm.Reaction(b, None, b),
            ],
            {a: 0, b: 0},
        ),
    ]
    rows = {}
    for network in networks:
        names = list(map(str, network.changing))
        process = symscm.sample(network, 100_000, method="paths", seed=0)[names]
        for method in ("gaussian", "lna"):
            derived = symscm.sample(network, 100_000, method=method, seed=1)[names]
            rows[network.name, method] = {
                kind: (derived.agg(kind) / process.agg(kind) - 1).abs().max()
                for kind in ("mean", "std")
            }
    return pd.DataFrame(rows).T


def main():
    methods = ["auto", "quantile", "gaussian"]
    paper = {
        (name, method): row
        for name in PAPER_CASES
        for method, row in score_paper_case(name, methods).items()
    }
    tables = {
        "The paper's cases": lambda: pd.DataFrame.from_dict(paper, "index"),
        "Random networks": lambda: pd.DataFrame(map(score_random_network, range(30))),
        "Mean absolute error with a wrong rate": lambda: pd.DataFrame(
            {name: wrong_rate_errors(name, ["gaussian", "auto"]).mean() for name in WRONG_RATES}
        ),
        "Coverage with one undeclared change": lambda: pd.DataFrame(
            {
                name: {
                    seen: undeclared_coverage(name, inactive=seen == "both")
                    for seen in ("active", "both")
                }
                for name in WRONG_RATES
            }
        ),
        "Relative error of Gaussian blocks": spread_errors,
    }
    for title, table in tables.items():
        print(f"\n{title}\n{table().round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
