"""The kernel for small networks: many runs advance side by side, with no branches."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from ..arrays import absolute, maximum, where
from ..equations import Reaction
from ..expressions import Expression, as_expression
from ..numerics.emitter import fma
from ..numerics.native import row_function
from .layout import FIRED_ROW, Column, Layout, World
from .step import run_events, tick

VECTOR = 8  # lanes in one instruction; a processor with shorter vectors takes several
NARROW = 2  # the same for a lone run: short vectors are quicker on many processors
LONE_REPEATS = 8  # a lone run has no other lanes to hide the cost of each call behind

Pick = Callable[
    [tuple[float, ...]], Any
]  # from a number for each reaction, that of the one that fires


def lane_count(layout: Layout) -> int:
    """Several vectors of lanes hide each other's delays, while all of them fit in the fastest cache."""
    if layout.size <= 80:
        return 4 * VECTOR
    return 2 * VECTOR if layout.size <= 140 else VECTOR


def lane_kernel(layout: Layout, worlds: int, width: int, repeats: int, listing: bool) -> int:
    """The address of ``repeats`` steps for ``width`` lanes, which notes what fired if ``listing``."""

    def compile_it() -> int:
        column = Column(layout, worlds)
        _step(column, listing, lone=width == NARROW)
        return row_function(column.assignments(), width, lane_count(layout), repeats)

    return layout.compiled(("lanes", worlds, width, repeats, listing), compile_it)


def _effect(reaction: Reaction) -> tuple:
    """Sorts reactions so that those with the same effect, or on the same species, are neighbours."""
    steps = {name: 0 if callable(step) else step for name, step in reaction.change.items()}
    return sorted(steps), sorted(steps.items())


def _step(column: Column, listing: bool, lone: bool) -> None:
    """One step of the direct method. Two worlds share each reaction's clock."""
    layout, reactions = column.layout, column.layout.equations.reactions
    steady = [at for at in layout.propensities if at not in layout.varying]
    steady.sort(key=lambda at: _effect(reactions[at]))
    busy, sound = run_events(column)
    rates = [
        [as_expression(world.value(layout.propensities[at])) for at in steady]
        for world in column.worlds
    ]
    for rate in itertools.chain(*rates):
        if not rate.never_negative:
            sound = (rate >= 0) & sound
    shares = _shares(rates)
    edges = _running_sums(shares)
    draw = tick(column, edges[-1] if edges else as_expression(0.0), sound, busy)
    if layout.varying:
        rates = [own + more for own, more in zip(rates, draw.varying, strict=True)]
        shares = _shares(rates)
        edges = _running_sums(shares)
    if len(rates) == 1:
        picks = [functools.partial(_pick_below, [draw.place < edge for edge in edges])]
    else:
        fired = _fire_twins(draw.place, rates, shares, edges)
        picks = [functools.partial(_pick_fired, own) for own in fired]
    order = steady + layout.varying
    for world, pick in zip(column.worlds, picks, strict=True):
        # The two are equal. The first has fewer delays in a row, the second fewer instructions.
        if lone:
            _move(world, order, functools.cache(pick), draw.fires)
        else:
            _move(world, order, _only_if(draw.fires, pick), True)
    if listing:
        column[FIRED_ROW] = where(draw.fires, picks[0](tuple(at + 1 for at in order)), 0.0) - 1


def _only_if(fires: Any, pick: Pick) -> Pick:
    return functools.cache(lambda steps: where(fires, pick(steps), 0.0))


def _move(world: World, order: list[int], pick: Pick, fires: Any) -> None:
    layout, equations = world.column.layout, world.column.layout.equations
    for name in equations.changing:
        steps = [equations.reactions[at].change.get(name, 0) for at in order]
        numbers = [0 if callable(step) else step for step in steps]
        moved = world[name]
        if any(numbers):
            sense = math.copysign(1, next(filter(None, numbers)))
            change = pick(tuple(sense * step for step in numbers))  # partners share one pick
            moved = fma(change if sense > 0 else -change, world["free", name], moved)
        for at in order:
            if (at, name) in layout.steps:
                chosen = pick(tuple(float(other == at) for other in order))
                moved = moved + where(chosen, world["step", at, name], 0.0)
        world[name] = where(fires, moved, world[name])


def _group_size(reactions: int) -> int:
    return math.isqrt(reactions) if reactions > 8 else 8


def _running_sums(rates: list[Expression]) -> list[Expression]:
    """In groups, which shortens the chain of additions that wait for each other."""
    sums: list[Expression] = []
    size = _group_size(len(rates))
    for first in range(0, len(rates), size):
        within = itertools.accumulate(rates[first : first + size])
        sums += [sums[first - 1] + partial if first else partial for partial in within]
    return sums


def _bits(rate: Expression) -> Expression:
    """As unsigned integers, floats keep their order, and negatives and NaN come last.

    So one comparison tests both ends of a range, and the maximum does not hide a NaN.
    """
    return (rate if rate.never_negative else absolute(rate)).reinterpret("bits")


def _shares(rates: list[list[Expression]]) -> list[Expression]:
    """Each reaction's share of the total. Of twins, that is its larger rate."""
    if len(rates) == 1:
        return rates[0]
    return [maximum(*map(_bits, pair)).reinterpret("float") for pair in zip(*rates, strict=True)]


def _fire_twins(
    place: Expression, rates: list[list[Expression]], shares: list[Any], edges: list[Any]
) -> list[list[Expression]]:
    """By world and reaction, whether the place is within its share and below the world's own rate."""
    offsets = [place]
    for at, share in enumerate(shares):
        group_ends = (at + 1) % _group_size(len(shares)) == 0
        offsets.append(place - edges[at] if group_ends else offsets[-1] - share)
    offsets = [offset.reinterpret("bits") for offset in offsets]
    return [[at < _bits(rate) for at, rate in zip(offsets, own, strict=False)] for own in rates]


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
