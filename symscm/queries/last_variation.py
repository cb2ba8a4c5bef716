"""What the factors between cells still multiply once a network's events have ended."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import sympy

from symscm.network import Network
from symscm.queries.modules import equations_of
from symscm.runtime.errors import SymscmError, listing
from symscm.runtime.interventions import resolve
from symscm.runtime.numerics.last_event import after_last_event
from symscm.runtime.variation import log_sd

PROBES = np.array([0.0, -2.0, 2.0])  # standard deviations of a factor's logarithm; 0 is the average
SAME = 1e-5  # relative; the solver keeps a total far better than that

Probed = dict[str, np.ndarray]  # each parameter and amount by name, as (factor, probe)


def with_final_variation(
    network: Network, final: Network, frozen: Collection[sympy.Symbol]
) -> Network:
    """``final`` with the factors that give each cell the constants and totals that it ends with.

    Cells with one factor raised or lowered are followed through the events. Each constant or total
    must end in proportion to a factor, or without regard to it.

    Args:
        network: The network with its events and its variation.
        final: What is left of its average cell.
        frozen: The values that are numbers in ``final``, whatever they were defined from.
    """
    multiples, starts, ends = _probe(network)
    members: dict[str, list[str]] = {factor.name: [] for factor in network.variation}
    species = dict(final.species)

    def carry(name: str, proportional: np.ndarray) -> None:
        for factor in np.array(list(members))[proportional]:
            members[factor].append(name)

    def declared(name: str) -> np.ndarray:
        return np.array([name in factor.members for factor in network.variation])

    for symbol in (*final.parameters, *final.inputs):
        name = symbol.name
        if symbol not in frozen:
            carry(name, declared(name))
        elif (proportional := _scaling(ends[name], multiples)) is not None:
            carry(name, proportional)
        else:
            raise _not_in_proportion([symbol])
    for pool in final.pools:
        if not pool.conservation:  # it forgets its start
            species |= {s: final.values[s] for s in pool.species}
            continue
        totals = np.array([_total(law, ends) for law in pool.conservation.values()])
        if (proportional := _scaling(totals, multiples)) is not None:
            for symbol in pool.species:
                species[symbol] = final.values[symbol]
                carry(symbol.name, proportional & (species[symbol] != 0))
            continue
        # Its totals vary apart, which the state in the end cannot express and the initial one can.
        initial = np.array([_total(law, starts) for law in pool.conservation.values()])
        for symbol in pool.species:
            proportional = _scaling(starts[symbol.name], multiples)
            if proportional is None or not np.allclose(initial, totals, rtol=SAME, atol=0):
                raise _not_in_proportion(pool.species)
            species[symbol] = network.values[symbol]
            carry(symbol.name, proportional)
    factors = (replace(f, members=tuple(members[f.name])) for f in network.variation)
    return final.replace(species=species, variation=[f for f in factors if f.members])


def _probe(network: Network) -> tuple[np.ndarray, Probed, Probed]:
    """The values that each factor is given, and all values before and after the events."""
    equations = equations_of(network)
    multiples = np.exp(np.outer(log_sd([factor.cv for factor in network.variation]), PROBES))
    settings = [
        resolve(equations, {factor.name: multiple})
        for factor, row in zip(network.variation, multiples, strict=True)
        for multiple in row
    ]
    endings = [after_last_event(equations, setting).setting for setting in settings]
    starts, ends = (
        {
            name: np.reshape([cell.values[name] for cell in cells], multiples.shape)
            for name in equations.values
        }
        for cells in (settings, endings)
    )
    return multiples, starts, ends


def _total(law: sympy.Expr, values: Mapping[str, np.ndarray]) -> np.ndarray:
    weights = law.as_coefficients_dict().items()
    return np.sum([float(weight) * values[s.name] for s, weight in weights], 0)


def _scaling(values: np.ndarray, multiples: np.ndarray) -> np.ndarray | None:
    """For each factor, whether all the values are in proportion to it.

    It is None if they depend on a factor in any other way. ``values`` are (..., factor, probe).
    """
    values = values.reshape(-1, *multiples.shape)
    average = values[..., :1]
    unmoved = np.isclose(values, average, rtol=SAME, atol=0).all((0, 2))
    scaled = np.isclose(values, average * multiples, rtol=SAME, atol=0).all((0, 2))
    return scaled & ~unmoved if (scaled | unmoved).all() else None


def _not_in_proportion(symbols: Collection[sympy.Symbol]) -> SymscmError:
    return SymscmError(
        f"What the events leave of {listing(symbols, 4)} differs between cells, and not in "
        "proportion to their factors, so no one network describes them from then on. Ask about a "
        "time, or call after_last_event before with_variation."
    )
