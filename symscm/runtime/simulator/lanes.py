"""The kernel for small networks: many trajectories advance side by side, with no branches."""

import functools
import itertools
import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ..arrays import absolute, maximum, where
from ..equations import Reaction
from ..expressions import Expression, as_expression
from ..numerics.emitter import fma
from .network import EQUATIONS
from .step import (
    FIRED_ROW,
    WORLD_SIZE,
    Column,
    World,
    emit_step,
    propensity,
    run_events,
    tick,
)

# Several vectors of lanes hide each other's delays, as long as all of them fit in the fastest cache.
LANES = 32 if WORLD_SIZE <= 80 else 16 if WORLD_SIZE <= 140 else 8
VECTOR = 8  # lanes in one instruction; a processor with shorter vectors takes several
NARROW = 2  # the same for a lone run: short vectors are quicker on many processors
LONGEST_BURST = 64


def _effect(reaction: Reaction) -> tuple:
    """Sorts reactions so that those with the same effect, or on the same species, are neighbours."""
    return sorted(reaction.change), sorted(reaction.change.items())


def lane_step(column: Column, worlds: int, listing: bool) -> float:
    """One step of the direct method. Two worlds share each reaction's clock."""
    order = sorted(range(len(EQUATIONS.reactions)), key=lambda at: _effect(EQUATIONS.reactions[at]))
    reactions = [EQUATIONS.reactions[at] for at in order]
    busy, sound = run_events(column, worlds)
    states = [World(column, index) for index in range(worlds)]
    rates = [
        [as_expression(propensity(reaction, world)) for reaction in reactions] for world in states
    ]
    for rate in itertools.chain(*rates):
        if not rate.never_negative:
            sound = (rate >= 0) & sound
    if worlds == 1:
        edges = _running_sums(rates[0])
        place, fires = tick(column, worlds, edges[-1], sound, busy)
        picks = [functools.partial(_pick_below, [place < edge for edge in edges])]
    else:
        each, fires = _fire_twins(column, rates, sound, busy)
        picks = [functools.partial(_pick_fired, fired) for fired in each]
    for world, pick in zip(states, map(functools.cache, picks), strict=True):
        for name in EQUATIONS.changing:
            steps = [reaction.change.get(name, 0) for reaction in reactions]
            sense = next((1 if step > 0 else -1 for step in steps if step), 1)
            change = pick(tuple(sense * step for step in steps))  # partners share one pick
            moved = fma(change if sense > 0 else -change, world["free", name], world[name])
            world[name] = where(fires, moved, world[name])
    if listing:
        column[FIRED_ROW] = where(fires, picks[0](tuple(at + 1 for at in order)), 0.0) - 1
    return 0.0


def _group_size(reactions: int) -> int:
    return math.isqrt(reactions) if reactions > 8 else 8


def _running_sums(rates: list[Expression]) -> list[Expression]:
    """In groups, which shortens the chain of additions that wait for each other."""
    sums: list[Expression] = []
    size = _group_size(len(rates))
    for first in range(0, len(rates), size):
        within = itertools.accumulate(rates[first : first + size])
        sums += [sums[first - 1] + partial if first else partial for partial in within]
    return sums or [as_expression(0.0)]


def _fire_twins(
    column: Column, rates: list[list[Expression]], sound: Any, busy: Any
) -> tuple[list[list[Expression]], Expression]:
    """Each reaction's share of the total is its larger rate. A world fires below its own rate.

    As unsigned integers, floats keep their order and negatives and NaN come last. So one
    comparison tests both ends of a range, and the maximum does not hide a NaN.
    """
    bits = [
        [(r if r.never_negative else absolute(r)).reinterpret("bits") for r in own] for own in rates
    ]
    shares = [maximum(*pair).reinterpret("float") for pair in zip(*bits, strict=True)]
    edges = _running_sums(shares)
    place, fires = tick(column, 2, edges[-1], sound, busy)
    offsets = [place]
    for at, share in enumerate(shares):
        group_ends = (at + 1) % _group_size(len(shares)) == 0
        offsets.append(place - edges[at] if group_ends else offsets[-1] - share)
    offsets = [offset.reinterpret("bits") for offset in offsets]
    fired = [[offset < rate for offset, rate in zip(offsets, own, strict=False)] for own in bits]
    return fired, fires


def _pick_below(below: list[Expression], steps: tuple[float, ...]) -> Any:
    """The step of the first reaction whose edge the draw is below. Equal neighbours share a test."""
    picked: Any = 0.0
    for test, step, following in reversed(list(zip(below, steps, (*steps[1:], 0), strict=False))):
        picked = picked if step == following else where(test, step, picked)
    return picked


def _pick_fired(fired: list[Expression], steps: tuple[float, ...]) -> Any:
    picked: Any = 0.0
    for test, step in zip(fired, steps, strict=True):
        picked = where(test, step, picked) if step else picked
    return picked


@intrinsic(prefer_literal=True)
def step_vector(
    typing_context: Any, state: Any, lane: Any, width: Any, worlds: Any, listing: Any
) -> Any:
    def step(column: Column) -> float:
        return lane_step(column, worlds.literal_value, listing.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(state)(context, builder, arguments[0]).data
        # In a function of its own the constants stay in memory. Inlined, they crowd the registers.
        # It stores through a second pointer, which rules out masked stores: the next load would stall.
        name = builder.module.get_unique_name(f"{builder.function.name}.step")
        pointers = ir.FunctionType(ir.VoidType(), [data.type] * 2)
        function = ir.Function(builder.module, pointers, name)
        function.linkage, function.attributes.alignstack = "internal", 64
        function.attributes.add("noinline")
        body = ir.IRBuilder(function.append_basic_block())
        emit_step(body, function.args, width.literal_value, LANES, step)
        body.ret_void()
        builder.call(function, [builder.gep(data, [arguments[1]], inbounds=True)] * 2)

    return numba.void(state, numba.intp, width, worlds, listing), generate


def kernel_workspace(worlds: int) -> Any:
    return np.zeros(0)


@numba.njit(inline="always")
def begin_run(state: np.ndarray, workspace: Any, worlds: int) -> None:
    """Lanes keep nothing beside their state."""


@numba.njit(inline="always")
def advance(
    state: np.ndarray, workspace: Any, used: int, steps: int, worlds: int, listing: bool
) -> None:
    """Take some steps in the first ``used`` lanes."""
    for _ in range(steps):
        if used <= NARROW:
            step_vector(state, 0, NARROW, worlds, listing)
        else:
            for lane in range(0, used, VECTOR):
                step_vector(state, lane, VECTOR, worlds, listing)
