"""Networks for timing, beside those in ../shared/networks."""

import numpy as np
import sympy

import symscm
from symscm.io.examples import switches
from tests.corpora import SHARED


def shared(name):
    return symscm.load(SHARED / "networks" / f"{name}.ant")


def random_switches(count, seed=0):
    """Each protein has an activator and an inhibitor among the earlier ones."""
    random = np.random.default_rng(seed)
    proteins = {}
    for at in range(count):
        activator, inhibitor = (f"X{random.integers(at)}" if at else "U" for _ in range(2))
        proteins[f"X{at}"] = (
            {activator: random.uniform(0.01, 0.04)},
            {inhibitor: random.uniform(0.002, 0.01), "": random.uniform(0.3, 1)},
        )
    return switches(f"switches{count}", {"U": 40}, proteins)


def michaelis_menten():
    """A cascade of three Goldbeter-Koshland switches."""
    on, off = sympy.symbols("A:3"), sympy.symbols("I:3")
    k, v, m = sympy.symbols("k v m")
    reactions = []
    for kinase, active, inactive in zip((50, *on), on, off, strict=False):
        reactions += [
            symscm.Reaction(inactive, active, k * kinase * inactive / (m + inactive)),
            symscm.Reaction(active, inactive, v * active / (m + active)),
        ]
    return symscm.Network(
        "michaelis_menten",
        reactions,
        dict.fromkeys(on, 0) | dict.fromkeys(off, 100),
        {k: 2, v: 100, m: 60},
    )


def hill():
    """A repressilator whose Hill coefficient is a parameter, and no whole number."""
    proteins = sympy.symbols("P:3")
    v, m, n = sympy.symbols("v m n")
    reactions = []
    for repressor, protein in zip(proteins[-1:] + proteins, proteins, strict=False):
        reactions += [
            symscm.Reaction(None, protein, v / (1 + (repressor / m) ** n)),
            symscm.Reaction(protein, None, protein),
        ]
    return symscm.Network(
        "hill", reactions, dict(zip(proteins, (50, 0, 0), strict=True)), {v: 300, m: 40, n: 2.5}
    )
