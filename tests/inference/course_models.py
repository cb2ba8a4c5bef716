"""Time courses of cells that differ, simulated with no code of the product's."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import integrate

from symscm import Experiment, Measurement, Schedule


@dataclass(frozen=True)
class CourseModel:
    """``data`` takes a Generator. ``instruments`` has the true noises."""

    text: str
    variation: dict[str, float]
    data: Callable[[np.random.Generator], Experiment]
    instruments: dict[str, float] = field(default_factory=dict)


def long_table(times, **columns):
    """From arrays by (cell, time)."""
    cells = len(next(iter(columns.values())))
    keys = {"cell": np.repeat(range(cells), len(times)), "time": np.tile(times, cells)}
    return pd.DataFrame(keys | {name: np.ravel(x) for name, x in columns.items()})


def factors(cv, count, random):
    variance = np.log1p(cv**2)
    return random.lognormal(-variance / 2, variance**0.5, count)


def gillespie(rates, steps, states, duration, random):
    """The direct method, for all cells at once. ``rates`` maps (cell, species) to (cell, reaction)."""
    states, left = states.copy(), np.full(len(states), float(duration))
    while (left > 0).any():
        sums = rates(states).cumsum(1)
        left -= random.exponential(size=len(left)) / np.maximum(sums[:, -1], 1e-300)
        fired = (sums < random.random((len(left), 1)) * sums[:, -1:]).sum(1)
        states[left > 0] += steps[fired[left > 0]]
    return states


def pulsed_counts(random):
    """Fixed cells: counts stay Poisson, given the factor."""
    times = np.repeat([0, 1, 2, 3, 5], 100)
    means = 4 + 8 * (1 - np.exp(-0.5 * times.clip(max=2))) * np.exp(-0.5 * (times - 2).clip(0))
    counts = random.poisson(means * factors(0.4, len(times), random))
    table = pd.DataFrame({"time": times, "X": counts})
    return Experiment(table, do={"dose": Schedule({0: 3, 2: None})}, before={})


def cascade_tracks(random, cells=80):
    """Live cells with some hundreds of molecules, of which a reporter of the second tier is seen."""
    totals, offs = np.rint(300 * factors(0.2, cells, random)), 0.5 * factors(0.3, cells, random)
    steps = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    times, states, seen = [1, 2, 3, 4, 5, 7], np.zeros((cells, 2)), []
    for begin, end in zip([0, *times], times, strict=False):

        def rates(x, signal=float(begin < 3)):
            first, second = x.T
            up = 0.01 * first * (totals - second)
            return np.column_stack([signal * (100 - first), offs * first, up, second])

        states = gillespie(rates, steps, states, end - begin, random)
        seen.append(states)
    first, second = np.transpose(seen, (2, 1, 0))
    glow = (2 * second + 50) * random.lognormal(0, 0.05, second.shape)
    reads = {"glow": Measurement("B", 2, log=True, background=50)}
    table = long_table(times, A=first, glow=glow)
    return Experiment(table, reads, do={"S": Schedule({3: 0})})


def binding_tracks(random, cells=60):
    """Live cells with so many molecules that each follows its rate equation."""
    totals, offs = 1e7 * factors(0.25, cells, random), 0.3 * factors(0.2, cells, random)
    times = [0.3, 0.7, 1.5, 3, 6]

    def drift(_, bound):
        return 1e-7 * (totals - bound) * (1e7 - bound) - offs * bound

    bound = integrate.solve_ivp(drift, (0, 6), np.zeros(cells), t_eval=times, rtol=1e-8, atol=1).y
    table = long_table(times, glow=bound * random.lognormal(0, 0.03, bound.shape))
    return Experiment(table, {"glow": Measurement("C", 1, log=True)})


COURSE_MODELS = {
    "pulsed counts": CourseModel(
        "=> X; k*dose; X => ; d*X; X = 0; species $dose = 1; k = 2; d = 0.5",
        {"k": 0.4},
        pulsed_counts,
    ),
    "cascade tracks": CourseModel(
        "A_off => A; a*S*A_off; A => A_off; off*A; B_off => B; b*A*B_off; B => B_off; c*B; "
        "species $S = 1; A_off = 100; A = 0; B_off = 300; B = 0; a = 1; off = 0.5; b = 0.01; c = 1",
        {"B_off": 0.2, "off": 0.3},
        cascade_tracks,
        {"noise of glow": 0.05},
    ),
    "binding tracks": CourseModel(
        "R + L => C; on*R*L; C => R + L; off*C; R = 1e7; L = 1e7; C = 0; on = 1e-7; off = 0.3",
        {"R": 0.25, "off": 0.2},
        binding_tracks,
        {"noise of glow": 0.03},
    ),
}


def truth_of(model, network):
    """By the name of each unknown."""
    truth = {rate.name: network.values[rate] for rate in network.rates} | model.instruments
    return truth | {f"cv of {each.name}": each.cv for each in network.variation}
