"""Networks far from Gaussian, with cells from closed forms or from the Gillespie simulator."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

import symscm
from symscm import Measurement


@dataclass(frozen=True)
class HardModel:
    """``cells`` takes the network, a count and a Generator."""

    text: str
    free: list[str] | None
    cells: Callable[[symscm.Network, int, np.random.Generator], pd.DataFrame]
    measurements: dict[str, Measurement] = field(default_factory=dict)
    instruments: dict[str, float] = field(default_factory=dict)  # their true scales and noises


def birth_death_law(up, down, most):
    """The stationary law on 0 to ``most``, by detailed balance."""
    counts = np.arange(most, dtype=float)
    return special.softmax(np.append(0, np.log(up(counts) / down(counts + 1)).cumsum()))


def ultrasensitive_cells(network, count, random):
    law = birth_death_law(lambda x: 10 * (200 - x) / (202 - x), lambda x: 10.5 * x / (2 + x), 200)
    return pd.DataFrame({"X": random.choice(len(law), count, p=law)})


def schlogl_cells(network, count, random):
    law = birth_death_law(
        lambda x: 0.15 * x * (x - 1) + 20, lambda x: 0.0015 * x * (x - 1) * (x - 2) + 3.5 * x, 250
    )
    return pd.DataFrame({"X": random.choice(len(law), count, p=law)})


def gene_cells(on, off, k):
    """Peccoud and Ycart's Poisson mixed over a beta distribution."""
    return lambda network, count, random: pd.DataFrame(
        {"M": random.poisson(k * random.beta(on, off, count))}
    )


def stained_cells(network, count, random):
    counts = gene_cells(1, 2, 60)(network, count, random)["M"]
    return pd.DataFrame({"stain": 3 * counts + random.normal(0, 6, count)})


def simulated(columns, time):
    def cells(network, count, random):
        runs = symscm.simulate(network, [time], count, random)
        return pd.DataFrame({name: runs[name].to_numpy()[:, 0] for name in columns})

    return cells


GENE = "Goff => G; on*Goff; G => Goff; off*G; => M; k*G; M => ; M; Goff = 1; G = 0; M = 0; "

HARD_MODELS = {
    "ultrasensitive": HardModel(
        "W => X; a*W/(2 + W); X => W; 10.5*X/(2 + X); W = 200; X = 0; a = 10",
        None,
        ultrasensitive_cells,
    ),
    "Schlögl": HardModel(
        "=> X; 0.15*X*(X-1); X => ; 0.0015*X*(X-1)*(X-2); => X; k; X => ; 3.5*X; X = 0; k = 20",
        None,
        schlogl_cells,
    ),
    "slow gene": HardModel(GENE + "on = 0.1; off = 0.3; k = 20", None, gene_cells(0.1, 0.3, 20)),
    "stained gene": HardModel(
        GENE + "on = 1; off = 2; k = 60",
        None,
        stained_cells,
        {"stain": Measurement("M", scale=3)},
        {"noise of stain": 6},
    ),
    "toggle": HardModel(
        "=> U; a/(1 + (V/3)^2); U => ; U; => V; b/(1 + (U/3)^2); V => ; V; U = 0; V = 0; "
        "a = 14; b = 13",
        None,
        simulated("UV", 300),
    ),
    "bursty cascade": HardModel(
        "=> M; a; M => ; 5*M; => P; b*M; P => ; P; => Q; c*P; Q => ; Q; M = 0; P = 0; Q = 0; "
        "a = 3; b = 100; c = 4",
        None,
        simulated("PQ", 15),
    ),
}
