"""Scores counterfactuals against what happened in coupled runs. `make calibration` shares this."""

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
