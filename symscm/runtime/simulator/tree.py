"""The kernel for large networks: an event costs the logarithm of the number of reactions.

A tree of sums holds an upper bound on each rate. A draw falls in one reaction's bound, and fires
it if it also falls below its rate, which is exact (thinning). Most events leave the bounds valid,
so the tree seldom changes.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..memory import private_zeros
from .network import EQUATIONS
from .step import (
    ARRIVAL_ROW,
    FIRED_ROW,
    PICK_ROW,
    STOP_ROW,
    Column,
    next_place,
    run_events,
    scalar_step,
)
from .tables import fire, forms_and_tables, rate_of

LANES = 1
LONGEST_BURST = 4096
FAN = 16
HEADROOM = 1.2  # a new bound is this many times the rate
SLACK = 0.65  # a bound is lowered once the rate is under this part of it
REACTION_COUNT = len(EQUATIONS.reactions)
DEPTH = max(1, math.ceil(math.log(max(REACTION_COUNT, 1), FAN) - 1e-9))
FIRST_LEAF = (FAN**DEPTH - 1) // (FAN - 1)  # node n has the children FAN*n + 1 and on
NODES = FIRST_LEAF + FAN * math.ceil(REACTION_COUNT / FAN) + FAN


def kernel_workspace(worlds: int) -> Any:
    """Tables, rates by reaction and world, each node's weight, and each node's running sum."""
    return (
        forms_and_tables()[1],
        private_zeros(REACTION_COUNT * worlds),
        private_zeros(NODES),
        private_zeros(NODES),
    )


@scalar_step
def tick_step(column: Column, worlds: int, total: Any) -> Any:
    busy, sound = run_events(column, worlds)
    return next_place(column, worlds, total, sound, busy)


@intrinsic
def count_up_to(typing_context: Any, sums: Any, first: Any, place: Any) -> Any:
    """How many of FAN sums from ``first`` on are at most ``place``, in one comparison."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), FAN)
        data = context.make_array(sums)(context, builder, arguments[0]).data
        loaded = builder.load(
            builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), align=8
        )
        single = builder.insert_element(loaded, arguments[2], cgutils.int32_t(0))
        places = builder.shuffle_vector(single, single, ir.VectorType(cgutils.int32_t, FAN)(None))
        mask = builder.bitcast(builder.fcmp_ordered("<=", loaded, places), ir.IntType(FAN))
        return builder.ctpop(builder.zext(mask, cgutils.intp_t))

    return numba.uint64(sums, numba.uint64, place), generate


@numba.njit(_nrt=False)
def sum_children(weights: np.ndarray, sums: np.ndarray, node: int) -> None:
    """Sums are always taken afresh, so rounding errors never build up."""
    total = 0.0
    first = np.uint64(FAN * node + 1)
    for child in range(FAN):
        sums[first + np.uint64(child)] = total
        total += weights[first + np.uint64(child)]
    weights[node] = total


@numba.njit(_nrt=False, inline="always")
def locate(sums: np.ndarray, place: float) -> tuple[Any, float]:
    """The reaction whose bound holds a place, and how far into the bound that is."""
    node = np.uint64(0)
    for _ in range(DEPTH):
        # Rounding can lead past the last reaction, and must not lead past the array.
        first = min(node * np.uint64(FAN) + np.uint64(1), np.uint64(NODES - FAN))
        node = first + count_up_to(sums, first, place) - np.uint64(1)
        place -= sums[node]
    return node - np.uint64(FIRST_LEAF), place


@numba.njit(_nrt=False, inline="always")
def refresh(
    column: np.ndarray, tables: Any, rates: np.ndarray, reaction: Any, worlds: int
) -> float:
    """Store a reaction's rates. Returns the largest, or NaN if one is negative or NaN."""
    largest = 0.0
    for world in range(worlds):
        rate = rate_of(column, tables, reaction, world)
        rates[np.uint64(reaction * worlds + world)] = rate
        largest = max(largest, rate) if rate >= 0 and largest >= 0 else math.nan
    return largest


@numba.njit(_nrt=False)
def begin_run(state: np.ndarray, workspace: Any, worlds: int) -> None:
    tables, rates, weights, sums = workspace
    for reaction in range(REACTION_COUNT):
        weights[FIRST_LEAF + reaction] = HEADROOM * refresh(state, tables, rates, reaction, worlds)
    for node in range((FIRST_LEAF + REACTION_COUNT - 2) // FAN, -1, -1):
        sum_children(weights, sums, node)


@numba.njit(_nrt=False, inline="always")
def advance(
    state: np.ndarray, workspace: Any, used: int, steps: int, worlds: int, listing: bool
) -> None:
    """Take some steps, or fewer if the trajectory reaches its next grid time."""
    tables, rates, weights, sums = workspace
    one = np.uint64(1)
    upcoming, outdated = (one, 0.0), True
    for _ in range(steps):
        state[FIRED_ROW] = -1
        place = tick_step(state, worlds, weights[0])
        if place == math.inf:
            if not state[ARRIVAL_ROW] <= state[STOP_ROW]:
                return
            begin_run(state, workspace, worlds)  # an event or an alarm
            outdated = True
            continue
        reaction, place = locate(sums, place) if outdated else upcoming
        # The next search starts now, so that it runs on through the unpredictable branches below.
        upcoming, outdated = locate(sums, state[PICK_ROW] * weights[0]), False
        if reaction >= REACTION_COUNT:
            continue
        fired = False
        for world in range(worlds):
            if place < rates[reaction * np.uint64(worlds) + np.uint64(world)]:
                fire(state, tables, reaction, world)
                fired = True
        if not fired:
            continue
        state[FIRED_ROW] = reaction
        for at in range(tables.dependents_from[reaction], tables.dependents_from[reaction + one]):
            dependent = tables.dependents[at]
            rate = refresh(state, tables, rates, dependent, worlds)
            node = np.uint64(FIRST_LEAF) + dependent
            if not SLACK * weights[node] <= rate <= weights[node]:
                weights[node], outdated = HEADROOM * rate, True
                for _ in range(DEPTH):
                    node = (node - one) // np.uint64(FAN)
                    sum_children(weights, sums, node)
