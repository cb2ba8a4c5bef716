"""Twin cells that differ by their factors, simulated with no code of symscm, and questions about them.

Up to a thousand molecules the twins are exact. A million take midpoint leaps with the same coupling.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

import symscm
from symscm.queries.scoring import coverage

LEAP = 0.004  # in time; the error of the mean is then far below the noise of a million molecules
AT_REST = 14.0  # a time by which these networks have forgotten their start


class Circuit(NamedTuple):
    text: str  # Antimony, with N for the size
    species: tuple[str, ...]
    steps: list[list[int]]  # (reaction, species)
    rates: Callable  # of the amounts, the factors, the drug's effect and the size
    first: Callable  # the initial amounts, from the factors and the size
    variation: dict  # in the order of the factors
    do: dict
    drug: float  # the same, as the rates take it
    seen_at: list[float]
    start: float
    read: float


def _cascade(x, f, drug, n):
    a_off, a, b, c_off, c = x[0], x[1], x[2], x[3], x[4]
    return a_off * drug, a, 2 * f[2] * a, b, 2 * b * c_off / n, c


def _oscillator(x, f, drug, n):
    first, second = (
        5 * n * f[0] * drug / (1 + (x[2] / n) ** 4),
        5 * n * f[1] / (1 + (x[0] / n) ** 4),
    )
    return first, second, 5 * n / (1 + (x[1] / n) ** 4), f[2] * x[0], f[2] * x[1], f[2] * x[2]


def _switch(x, f, drug, n):
    return (
        4 * n * f[0] * drug / (1 + (x[1] / n) ** 2),
        4 * n * f[1] / (1 + (x[0] / n) ** 2),
        x[0],
        x[1],
    )


CIRCUITS = {
    "cascade": Circuit(
        "A_off => A; on*A_off; A => A_off; A; => B; k*A; B => ; B; C_off => C; 2*B*C_off/N;"
        "C => C_off; C; on = 1; k = 2; A_off = {N}; A = 0; B = 0; C_off = {N}; C = 0",
        ("A_off", "A", "B", "C_off", "C"),
        [
            [-1, 1, 0, 0, 0],
            [1, -1, 0, 0, 0],
            [0, 0, 1, 0, 0],
            [0, 0, -1, 0, 0],
            [0, 0, 0, -1, 1],
            [0, 0, 0, 1, -1],
        ],
        _cascade,
        lambda f, n: [n * f[0], 0 * f[0], 0 * f[0], n * f[1], 0 * f[0]],
        {"A_off": 0.25, "C_off": 0.25, "k": 0.25},
        {"on": symscm.Scale(0.3)},
        0.3,
        [1.0, 2.0],
        2.5,
        4.0,
    ),
    "oscillator": Circuit(
        "=> X; a*N/(1 + (Z/N)^4); => Y; b*N/(1 + (X/N)^4); => Z; 5*N/(1 + (Y/N)^4); X => ; g*X;"
        "Y => ; g*Y; Z => ; g*Z; a = 5; b = 5; g = 1; X = 2*{N}; Y = 0; Z = 0",
        ("X", "Y", "Z"),
        np.concatenate([np.eye(3), -np.eye(3)]).tolist(),
        _oscillator,
        lambda f, n: [2 * n + 0 * f[0], 0 * f[0], 0 * f[0]],
        {"a": 0.25, "b": 0.25, "g": 0.1},
        {"a": symscm.Scale(0.5)},
        0.5,
        [5.0, 6.0],
        6.5,
        9.0,
    ),
    "switch": Circuit(
        "=> U; a*N/(1 + (V/N)^2); => V; b*N/(1 + (U/N)^2); U => ; U; V => ; V; a = 4; b = 4; U = 0; V = 0",
        ("U", "V"),
        [[1, 0], [0, 1], [-1, 0], [0, -1]],
        _switch,
        lambda f, n: [0 * f[0], 0 * f[0]],
        {"a": 0.25, "b": 0.25},
        {"a": symscm.Scale(0.6)},
        0.6,
        [1.0, 3.0],
        3.5,
        9.0,
    ),
}


@functools.cache
def network_of(name, size):
    circuit = CIRCUITS[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{name}.ant"
        path.write_text(circuit.text.format(N=size) + f"; N = {size}")
        return symscm.load(path).with_variation(circuit.variation)


@functools.cache
def _exact(rates):
    rates = numba.njit(rates)

    @numba.njit
    def advance(states, factors, steps, drug, size, duration, random):
        for cell in range(len(factors)):
            (x, twin), now = states[cell], 0.0
            while True:
                own, other = (
                    rates(x, factors[cell], 1.0, size),
                    rates(twin, factors[cell], drug, size),
                )
                total = 0.0
                for reaction in range(len(steps)):
                    total += max(own[reaction], other[reaction])
                now += random.standard_exponential() / total
                if now > duration:
                    break
                level, reaction = random.random() * total, 0
                while level >= max(own[reaction], other[reaction]) and reaction < len(steps) - 1:
                    level -= max(own[reaction], other[reaction])
                    reaction += 1
                for species in range(len(x)):
                    x[species] += steps[reaction, species] * (level < own[reaction])
                    twin[species] += steps[reaction, species] * (level < other[reaction])

    return advance


def _leaping(rates):
    def advance(states, factors, steps, drug, size, duration, random):
        def both(amounts):
            pairs = zip(amounts.transpose(1, 2, 0), (1.0, drug), strict=True)
            return np.array([rates(x, factors.T, own, size) for x, own in pairs]).transpose(2, 0, 1)

        leaps = int(np.ceil(duration / LEAP))
        for _ in range(leaps):
            means = (
                both(states + both(states) @ steps * duration / leaps / 2).clip(0)
                * duration
                / leaps
            )
            shared = means.min(1, keepdims=True)
            states += (random.poisson(shared) + random.poisson(means - shared)) @ steps

    return advance


def twins(name, size, at_rest, count, seed):
    """The factors, the factual amounts as (cell, time, species), and both worlds when they are read."""
    circuit, random = CIRCUITS[name], np.random.default_rng(seed)
    sds = np.sqrt(np.log1p(np.square(list(circuit.variation.values()))))
    factors = random.lognormal(-(sds**2) / 2, sds, (count, len(sds)))
    states = np.rint(np.array([circuit.first(factors.T, size)] * 2)).transpose(2, 0, 1).copy()
    advance = (_leaping if size > 1000 else _exact)(circuit.rates)

    def run(duration, drug=1.0):
        advance(
            states, factors, np.array(circuit.steps, float), drug, float(size), duration, random
        )
        return states[:, 0].copy()

    if at_rest:
        run(AT_REST * (1 + 3 * (name == "switch")))
        return factors, run(AT_REST * (1 + 3 * (name == "switch")), circuit.drug)[:, None], states
    seen = np.stack([run(gap) for gap in np.diff(circuit.seen_at, prepend=0)], 1)
    run(circuit.start - circuit.seen_at[-1])
    run(circuit.read - circuit.start, circuit.drug)
    return factors, seen, states


def calibration(name, size, at_rest, many, count, draws=100, seed=0):
    """The coverage of 90% intervals for the last species, for the effect on it, and for a factor.

    With ``many`` every active species is seen, at two times unless at rest; otherwise one is, once.
    """
    circuit, network = CIRCUITS[name], network_of(name, size)
    factors, seen, ends = twins(name, size, at_rest, count, seed)
    active = [each for each in circuit.species if not each.endswith("_off")]
    observed = {
        each: seen[..., circuit.species.index(each)] for each in (active if many else active[-2:-1])
    }
    options = {}
    if not at_rest:
        options = {"time": circuit.seen_at, "start": circuit.start, "read": [circuit.read]}
    if not many and not at_rest:
        observed, options["time"] = {k: x[:, -1] for k, x in observed.items()}, circuit.seen_at[-1]
    target = circuit.species[-1]
    answer = symscm.counterfactual(network, observed, circuit.do, draws, seed=seed + 1, **options)
    answered = answer.effective_size > 0
    pairs = {
        "amount": (answer.samples[target], ends[:, 1, -1]),
        "effect": (answer.effect[target], ends[:, 1, -1] - ends[:, 0, -1]),
        "factor": (answer.factors[next(iter(answer.factors))], factors[:, 0]),
    }
    found = {
        key: coverage(drawn.to_numpy().reshape(count, draws)[answered], truth[answered])
        for key, (drawn, truth) in pairs.items()
    }
    return found | {"unanswered": int((~answered).sum()), "method": answer.method}
