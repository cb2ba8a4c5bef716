"""Scores each counterfactual method against what happened in coupled runs."""

import numpy as np
import pandas as pd
import sympy

import symscm
from symscm.queries.scoring import coverage, crps

PAPER_CASES = {
    "mapk": ({"K3": 25}, "K"),
    "mapk2": ({"K3": 18}, "K"),
    "mapk3": ({"K3": 10}, "K"),
    "igf": ({"Ras": 13}, "Erk"),
}
WRONG_RATES = {"mapk": ("v_act_K2_K3", 0.1, 0.5), "igf": ("v_act_AKT_PI3K", 0.01, 0.1)}


def coupled_cells(network, do, count, seed, time=100):
    """The factual and the counterfactual state of the same cells, one column for each pool."""
    pair = symscm.twins(
        network, [time], do, count, seed, species=[pool.name for pool in network.pools]
    )
    return (pd.DataFrame({name: pair[name][world, :, 0] for name in pair}) for world in (0, 1))


def score(network, cells, do, target, truth, method):
    answer = symscm.counterfactual(network, cells, do, 500, method, seed=1)
    outcome = answer.samples[target].to_numpy(), truth[target].to_numpy()
    return {"coverage": coverage(*outcome), "crps": crps(*outcome), "answered by": answer.method}


def score_paper_case(name, methods, count=8000):
    network, (do, target) = symscm.load(name), PAPER_CASES[name]
    cells, truth = coupled_cells(network, do, count, seed=0)
    return {method: score(network, cells, do, target, truth, method) for method in methods}


def random_network(seed):
    """Four to seven nodes in a chain with extra edges. The seed sets which hard features it has."""
    random = np.random.default_rng(seed)
    count, loop, genes, scarce = random.integers(4, 8), seed % 2 == 1, seed % 3 == 0, seed % 4 >= 2
    nodes = sympy.symbols(f"X:{count}")
    sizes = [10 if scarce and random.random() < 0.7 else 100 for _ in nodes]
    reactions, species, dose = [], {}, sympy.Symbol("dose")
    for at, (node, size) in enumerate(zip(nodes, sizes, strict=True)):
        pace = round(10 ** random.uniform(-0.5, 0.5), 3)
        on = (
            pace
            * round(random.uniform(0.6, 1.6), 3)
            * (0.05 + 2 * nodes[at - 1] / sizes[at - 1] if at else dose)
        )
        off = pace
        inhibitor = (
            count - 1
            if loop and at == 1
            else random.integers(at - 1)
            if at > 1 and random.random() < 0.4
            else None
        )
        if inhibitor is not None:
            off = pace * (0.5 + nodes[inhibitor] / sizes[inhibitor])
        inactive = None if genes and random.random() < 0.5 else sympy.Symbol(f"{node}_off")
        species |= {node: 0} | ({inactive: size} if inactive else {})
        reactions += [
            symscm.Reaction(inactive, node, on * (inactive or size / 2)),
            symscm.Reaction(node, inactive, off * node),
        ]
    features = [
        name
        for name, present in {"loop": loop, "genes": genes, "totals of 10": scarce}.items()
        if present
    ]
    return symscm.Network(f"random{seed}", reactions, species, {dose: 1}), nodes[-1].name, features


def score_random_network(seed, count=2000):
    network, target, features = random_network(seed)
    do = {"dose": 0.25}
    cells, truth = coupled_cells(network, do, count, seed)
    if seed % 5 < 3:
        features.append("half unobserved")
        cells = cells[
            np.random.default_rng(seed).permutation(cells.columns)[: len(cells.columns) // 2]
        ]
    return {"features": ", ".join(features)} | score(network, cells, do, target, truth, "auto")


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
    rows = []
    for own in np.arange(len(cells)).reshape(repetitions, count):
        wrong = {rate: random.uniform(low, high)}
        effects = {
            "direct simulation": symscm.equilibrium(network, wrong | do)[target]
            - symscm.equilibrium(network, wrong)[target]
        }
        for method in methods:
            answer = symscm.counterfactual(
                network, cells.iloc[own], do, 1000, method, random, given=wrong
            )
            effects[method] = answer.effect[target].mean("draw").to_numpy()
        errors = {method: effect - truths[own] for method, effect in effects.items()}
        rows.append(
            {("mean effect", m): abs(e.mean()) for m, e in errors.items()}
            | {("each cell", m): abs(e).mean() for m, e in errors.items()}
        )
    return pd.DataFrame(rows)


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
        "Relative error of Gaussian blocks": spread_errors,
    }
    for title, table in tables.items():
        print(f"\n{title}\n{table().round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
