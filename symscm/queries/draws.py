"""Draws by name. What is the same in every cell or in every draw is stored once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from symscm.queries.reach import moved_names
from symscm.queries.worlds import World
from symscm.runtime.arrays import span
from symscm.runtime.memory import allocate
from symscm.runtime.numerics.equilibrium import named_amounts
from symscm.runtime.observations import Observations

Draws = dict[str, np.ndarray]  # each broadcasts to (cell, draw)


def compact(values: np.ndarray) -> np.ndarray:
    """A broadcast array without its repeats."""
    return values[tuple(slice(None if stride else 1) for stride in values.strides)]


def named_draws(world: World, changing: np.ndarray) -> Draws:
    """Every species and output, from the changing species as (species, cell, draw)."""
    named = named_amounts(world.equations, world.setting, np.moveaxis(changing, 0, -1))
    return {name: np.atleast_2d(values) for name, values in named.items()}


def alike_rows(table: np.ndarray) -> Iterator[np.ndarray]:
    """The numbers of the rows that are equal, group by group."""
    keys = np.where(np.isnan(table), -np.inf, table) if table.dtype == float else table
    if (keys == keys[:1]).all():
        yield np.arange(len(keys))
    else:
        order = np.lexsort(keys.T)
        yield from np.split(
            order, 1 + np.flatnonzero((keys[order[1:]] != keys[order[:-1]]).any(-1))
        )


def joined(
    parts: Iterable[tuple[np.ndarray, Sequence[Draws]]], cells: int, draws: int
) -> Sequence[Draws]:
    """Each world's draws for all cells, from those for some at a time. A later part overrides."""
    parts = iter(parts)
    first, second = next(parts), next(parts, None)
    if second is None:
        return first[1]
    # One large block gets huge pages, and whatever of it stays unused takes no memory.
    slots = iter(allocate((sum(map(len, first[1])), cells, draws)))
    homes = [{name: next(slots) for name in world} for world in first[1]]
    worlds = [{name: slot.reshape(-1, 1)[:cells] for name, slot in own.items()} for own in homes]
    for rows, part in itertools.chain([first, second], parts):
        for world, own, home in zip(worlds, part, homes, strict=True):
            for name, values in own.items():
                if values.shape[1] > world[name].shape[1]:
                    if part is not first[1]:
                        home[name][:] = world[name].copy()
                    world[name] = home[name]
                world[name][span(rows)] = values
    return worlds


def round_observed(
    world: World,
    changing: np.ndarray,
    seen: Observations,
    dither: np.random.Generator | None = None,
) -> np.ndarray:
    """``Lattice.nearest`` for the observed world: a pool that was read in fractions stays in them."""
    pool_of, between = world.lattice.pool_of, np.zeros(changing.shape[:2], dtype=bool)
    for at, name in enumerate(world.equations.changing):
        if seen.noise.get(name) == 0 and (fractions := seen.values[name] % 1 > 0).any():
            between[pool_of == pool_of[at]] |= fractions
    kept = changing[between].clip(0)
    world.lattice.nearest(changing, dither)
    changing[between] = kept
    return changing


def make_consistent(
    pair: Sequence[Draws], factual: World, other: World, seen: Observations, timed: bool = False
) -> None:
    """What was seen exactly is the factual amount, and what `do` cannot reach keeps that amount."""
    first, second = pair
    moved = moved_names(factual, other, timed)
    for name in factual.equations.readable:
        if seen.is_whole(name):
            first[name] = seen.values[name][:, None]
        elif name in seen.values and not seen.noise[name]:
            exact = seen.values[name][:, None]
            first[name] = np.where(np.isnan(exact), first[name], exact)
        if name not in moved:
            second[name] = first[name]
