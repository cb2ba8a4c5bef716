"""The kernel for large networks: an event costs the logarithm of the number of reactions.

A tree of sums holds an upper bound on each rate. A draw falls in one reaction's bound, and fires
it if it also falls below its rate, which is exact (thinning). Most events leave the bounds valid,
so the tree seldom changes.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..arrays import where
from ..memory import private_zeros
from ..numerics.native import call_rows, row_function
from .layout import ARRIVAL_ROW, FIRED_ROW, PICK_ROW, PLACE_ROW, STOP_ROW, TOTAL_ROW, Column, Layout
from .step import run_events, tick
from .tables import Tables, fire, rate_of, tables_of

FAN = 16
HEADROOM = 1.2  # a new bound is this many times the rate
SLACK = 0.65  # a bound is lowered once the rate is under this part of it
# Places that no draw has: nothing fires, and after the second every rate may have changed.
NOWHERE, SWITCHED = 1e308, math.inf


class Tree(NamedTuple):
    """What one run works on, beside its state. Node n has the children FAN*n + 1 and on."""

    tables: Tables
    shifts: tuple[Any, ...]  # how far each world's rows lie after the first's
    depth: int
    first_leaf: Any
    rates: np.ndarray  # (reaction, world), flat
    weights: np.ndarray  # of each node: the sum of the bounds below it
    sums: np.ndarray  # of each node: the sum of its elder siblings' weights


def new_tree(layout: Layout, worlds: int) -> Tree:
    count = len(layout.equations.reactions)
    depth = 1
    while FAN**depth < count:
        depth += 1
    first_leaf = (FAN**depth - 1) // (FAN - 1)
    nodes = first_leaf + FAN * math.ceil(count / FAN) + FAN
    shifts = tuple(np.uint64(world * layout.size) for world in range(worlds))
    memory = map(private_zeros, (count * worlds, nodes, nodes))
    return Tree(tables_of(layout), shifts, depth, np.uint64(first_leaf), *memory)


def clock_kernel(layout: Layout, worlds: int) -> int:
    """The address of a step that reads TOTAL_ROW, runs the events and the clock, and sets PLACE_ROW."""

    def compile_it() -> int:
        column = Column(layout, worlds)
        busy, sound = run_events(column)
        draw = tick(column, column[TOTAL_ROW], sound, busy)
        for world, rates in zip(column.worlds, draw.varying, strict=True):
            for at, rate in zip(layout.varying, rates, strict=True):
                world["rate", at] = rate
        idle = where(draw.switched, SWITCHED, NOWHERE)
        column[PLACE_ROW] = where(draw.fires, draw.place, idle)
        return row_function(column.assignments())

    return layout.compiled(("clock", worlds), compile_it)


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
def locate(tree: Tree, place: float) -> tuple[Any, float]:
    """The reaction whose bound holds a place, and how far into the bound that is."""
    sums, node = tree.sums, np.uint64(0)
    for _ in range(tree.depth):
        # Rounding can lead past the last reaction, and must not lead past the array.
        first = min(node * np.uint64(FAN) + np.uint64(1), np.uint64(len(sums) - FAN))
        node = first + count_up_to(sums, first, place) - np.uint64(1)
        place -= sums[node]
    return node - tree.first_leaf, place


@numba.njit(_nrt=False)
def locate_varying(column: np.ndarray, tree: Tree, place: float) -> tuple[Any, float]:
    """As ``locate``, among the reactions whose rates the clock's step has just computed."""
    varying, worlds = tree.tables.varying, len(tree.shifts)
    for at in range(len(varying)):
        reaction, share = varying[at, 0], 0.0
        for world in range(worlds):
            share = max(share, column[varying[at, 1] + tree.shifts[world]])
        if place < share:
            for world in range(worlds):
                rate = column[varying[at, 1] + tree.shifts[world]]
                tree.rates[np.int64(reaction) * worlds + world] = rate
            return reaction, place
        place -= share
    return np.uint64(len(tree.tables.laws)), place


@numba.njit(_nrt=False, inline="always")
def refresh(column: np.ndarray, tree: Tree, reaction: Any) -> float:
    """Store a reaction's rates. Returns the largest, or NaN if one is negative or NaN."""
    largest, worlds = 0.0, len(tree.shifts)
    for world in range(worlds):
        rate = rate_of(column, tree.tables, reaction, tree.shifts[world])
        tree.rates[np.uint64(reaction * worlds + world)] = rate
        largest = max(largest, rate) if rate >= 0 and largest >= 0 else math.nan
    return largest


@numba.njit(_nrt=False)
def refresh_all(column: np.ndarray, tree: Tree) -> None:
    count, first_leaf = len(tree.tables.laws), np.int64(tree.first_leaf)
    for reaction in range(count):
        tree.weights[first_leaf + reaction] = HEADROOM * refresh(column, tree, reaction)
    for node in range((first_leaf + count - 2) // FAN, -1, -1):
        sum_children(tree.weights, tree.sums, node)


@numba.njit(_nrt=False)
def advance(column: np.ndarray, tree: Tree, clock: int, steps: int) -> None:
    """Take some steps, or fewer if the run reaches its next grid time."""
    tables, rates, weights, sums = tree.tables, tree.rates, tree.weights, tree.sums
    one, worlds = np.uint64(1), len(tree.shifts)
    upcoming, outdated = (one, 0.0), True
    for _ in range(steps):
        column[FIRED_ROW], column[TOTAL_ROW] = -1, weights[0]
        call_rows(clock, column, 0)
        place = column[PLACE_ROW]
        if place >= NOWHERE:
            if not column[ARRIVAL_ROW] <= column[STOP_ROW]:
                return
            if place == SWITCHED:
                refresh_all(column, tree)
            outdated = True
            continue
        if not outdated:
            reaction, place = upcoming
        elif place < weights[0]:
            reaction, place = locate(tree, place)
        else:
            reaction, place = locate_varying(column, tree, place - weights[0])
        # The next search starts now, so that it runs on through the unpredictable branches below.
        # With varying rates the next total is not known yet.
        upcoming, outdated = locate(tree, column[PICK_ROW] * weights[0]), len(tables.varying) > 0
        if reaction >= np.uint64(len(tables.laws)):
            continue
        fired = False
        for world in range(worlds):
            if place < rates[reaction * np.uint64(worlds) + np.uint64(world)]:
                fire(column, tables, reaction, tree.shifts[world])
                fired = True
        if not fired:
            continue
        column[FIRED_ROW] = reaction
        for at in range(tables.dependents_from[reaction], tables.dependents_from[reaction + one]):
            dependent = tables.dependents[at]
            rate = refresh(column, tree, dependent)
            node = tree.first_leaf + dependent
            if not SLACK * weights[node] <= rate <= weights[node]:
                weights[node], outdated = HEADROOM * rate, True
                for _ in range(tree.depth):
                    node = (node - one) // np.uint64(FAN)
                    sum_children(weights, sums, node)
