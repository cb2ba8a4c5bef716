"""The parts of Gillespie's direct method that every kernel shares, on Expression values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from ..arrays import absolute, floor, minimum, where
from ..equations import CLOCK, Reaction
from ..events import (
    LONGEST_CASCADE,
    apply_one_event,
    event_memory,
    next_alarm,
)
from ..expressions import Expression, as_expression
from ..numerics.emitter import Emitter, positive_log
from ..setting import Setting
from .folding import fixed_parts, folded, tree_value
from .network import EQUATIONS

# A trajectory's state is a column of rows. The rows of each world follow these shared ones.
TIME_ROW, STOP_ROW, ARRIVAL_ROW, TOTAL_ROW, FIRED_ROW, CASCADE_ROW = range(6)
WAIT_ROW, PICK_ROW, RANDOM_ROW = range(6, 9)
FIRST_WORLD_ROW = RANDOM_ROW + 4
INSTANT = 1e30  # how much faster a molecule leaves a held state: too fast for the clock to notice
PUSHABLE = {name for pool in EQUATIONS.pools if len(pool) > 2 for name in pool}
SET_BY_EVENTS = dict.fromkeys(name for event in EQUATIONS.events for name in event.assignments)
FIXED = EQUATIONS.values.keys() - {*EQUATIONS.changing, *SET_BY_EVENTS}
UNSIGNED = {*EQUATIONS.species, *EQUATIONS.rate_constants} - SET_BY_EVENTS.keys()
RATE_TREES = {r.name: folded(EQUATIONS, r.rate, FIXED, UNSIGNED) for r in EQUATIONS.reactions}
FIXED_PARTS = dict.fromkeys(part for tree in RATE_TREES.values() for part in fixed_parts(tree))
ROW_KEYS = [
    *dict.fromkeys([*EQUATIONS.species, *EQUATIONS.values]),
    *FIXED_PARTS,
    ("one",),
    *(("free", name) for name in EQUATIONS.changing),
    *((part, name) for name in sorted(PUSHABLE) for part in ("anchor", "speed")),
    *(("open", name) for name in SET_BY_EVENTS),
    *(key for key, _ in event_memory(EQUATIONS)),
]
ROWS = {key: row for row, key in enumerate(ROW_KEYS)}
WORLD_SIZE = len(ROWS)


def _never_negative(key: Any) -> bool:
    if key not in FIXED_PARTS:
        return key in UNSIGNED
    part = tree_value(key[1], lambda name: Expression("input", (), "float", name in UNSIGNED))
    return as_expression(part).never_negative


class Column(dict):
    """The state of a trajectory while a step is traced: rows by number, read on first use."""

    def __init__(self) -> None:
        self.inputs: dict[int, Expression] = {}

    def __missing__(self, row: int) -> Expression:
        kind = "bits" if RANDOM_ROW <= row < FIRST_WORLD_ROW else "float"
        key = ROW_KEYS[(row - FIRST_WORLD_ROW) % WORLD_SIZE] if row >= FIRST_WORLD_ROW else None
        self[row] = self.inputs[row] = Expression("input", (row,), kind, _never_negative(key))
        return self[row]


class World:
    """One world's rows of a column, by name."""

    def __init__(self, column: Column, index: int = 0) -> None:
        self.column, self.first = column, FIRST_WORLD_ROW + index * WORLD_SIZE

    def __getitem__(self, key: Any) -> Any:
        return self.column[TIME_ROW if key == CLOCK else self.first + ROWS[key]]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.column[self.first + ROWS[key]] = value


@functools.cache
def exits() -> dict[str, list[Reaction]]:
    """The reactions that leave each pushable state."""
    leaving: dict[str, list[Reaction]] = {name: [] for name in PUSHABLE}
    for reaction in EQUATIONS.reactions:
        for name, step in reaction.change.items():
            if step < 0 and name in PUSHABLE:
                leaving[name].append(reaction)
    return leaving


def propensity(reaction: Reaction, world: Any) -> Any:
    """The law as written, and zero while a reactant is short.

    A state that is held in a pool of three or more has its anchor at the held amount, and an
    instant speed: a molecule that enters then leaves at once, or stays out if it could not.
    """

    def law(of: Reaction, instead: dict[str, Any]) -> Any:
        tree = RATE_TREES[of.name]
        return tree_value(tree, lambda key: instead[key] if key in instead else world[key])

    states = {step: name for name, step in reaction.change.items() if name in PUSHABLE}
    if not states:
        rate = law(reaction, {})
    else:
        source, target = states[-1], states[1]
        mobile = (world[source] - world["anchor", source]) * world["speed", source]
        mobile = absolute(mobile)  # it is never negative, and this tells the tracer so
        way_out = sum(law(onward, {target: 1.0}) for onward in exits()[target])
        may_enter = (world["speed", target] == 1) | (way_out > 0)
        rate = where(may_enter, law(reaction, {source: mobile}), 0.0)
    for name, count in reaction.needs.items():
        if name not in states.values():
            rate = where(world[name] >= count, rate, 0.0)
    return rate


def random_uniform(words: list[Expression]) -> Expression:
    """A number in (0, 1) from xoshiro256+ (Blackman and Vigna), whose state is ``words``."""
    first, second, third, fourth = words
    bits = ((first + fourth) >> 12) | 0x3FF0000000000000
    third, fourth = third ^ first, fourth ^ second
    words[:] = (
        first ^ fourth,
        second ^ third,
        third ^ (second << 17),
        (fourth << 45) | (fourth >> 19),
    )
    return bits.reinterpret("float") - (1 - 2.0**-53)


def run_events(column: Column, worlds: int) -> tuple[Any, Any]:
    """Apply one due event in each world. Returns whether one was due, and whether all is sound."""
    busy: Any = False
    sound: Any = True
    tolerance = 1e-9 if EQUATIONS.molecules_per_unit == 1 else 0.5
    for world in (World(column, index) for index in range(worlds)):
        busy = apply_one_event(EQUATIONS, world) | busy
        for name in (name for name in EQUATIONS.changing if name in SET_BY_EVENTS):
            count = floor(world[name] + 0.5)
            whole = (absolute(count - world[name]) <= tolerance) & (count >= 0)
            world[name] = where(whole, count, world[name])
            sound = (whole | (world["open", name] == 0)) & sound
    return busy, sound


def tick(
    column: Column, worlds: int, total: Any, sound: Any = True, busy: Any = False
) -> tuple[Expression, Expression]:
    """Draw the next firing. Returns its place below ``total``, and whether it happens now.

    A trajectory that would pass its next grid time stands still, random state and all, until it
    has been recorded. So the grid never changes the path. A fault makes its arrival NaN.
    """
    arrival = column[TIME_ROW] + column[WAIT_ROW] / total
    place = column[PICK_ROW] * total
    in_time: Any = True
    if EQUATIONS.alarms:
        alarms = (next_alarm(EQUATIONS, World(column, index)) for index in range(worlds))
        alarm = functools.reduce(minimum, alarms)
        in_time, arrival = arrival < alarm, minimum(alarm, arrival)
    arrival = where((total < math.inf) & sound, arrival, math.nan)
    moves = arrival <= column[STOP_ROW]
    if busy is not False:
        moves, arrival = moves & ~busy, where(busy, column[TIME_ROW], arrival)
        column[CASCADE_ROW] = where(busy, column[CASCADE_ROW] + 1, 0.0)
        arrival = where(column[CASCADE_ROW] > LONGEST_CASCADE, math.nan, arrival)
    # The draws are made one step ahead, so that the step need not wait for the logarithm.
    words = [column[RANDOM_ROW + at] for at in range(4)]
    draws = [-positive_log(random_uniform(words)), random_uniform(words)]
    for row, value in enumerate(draws + words, WAIT_ROW):
        column[row] = where(moves, value, column[row])
    column[TIME_ROW] = where(moves, arrival, column[TIME_ROW])
    column[ARRIVAL_ROW], column[TOTAL_ROW] = arrival, total
    return place, moves & in_time


def next_place(
    column: Column, worlds: int, total: Any, sound: Any = True, busy: Any = False
) -> Expression:
    """As ``tick``, in one number: infinity where nothing fires."""
    place, fires = tick(column, worlds, total, sound, busy)
    return where(fires, place, math.inf)


def emit_step(
    builder: Any, data: Any, width: int, stride: int, step: Callable[[Column], Any]
) -> Any:
    """Trace a step, and emit it for ``width`` columns.

    ``data`` has the pointers to load from and to store to, with rows ``stride`` apart.
    """

    def address(side: int, row: int) -> Any:
        pointer = builder.gep(data[side], [numba.core.cgutils.intp_t(row * stride)], inbounds=True)
        return builder.bitcast(pointer, emit.type_of("float").as_pointer())

    emit = Emitter(
        builder,
        width,
        lambda row: builder.load(address(0, row), align=8) if isinstance(row, int) else row,
    )
    column = Column()
    result = emit(step(column))
    for row, value in list(column.items()):
        if getattr(value, "operation", None) != "input" or value.arguments != (row,):
            emit(column.inputs.get(row, 0))  # whatever else reads the old value gets it
            stored = builder.bitcast(emit(value), emit.type_of("float"))
            builder.store(stored, address(1, row), align=8)
    return result


def scalar_step(step: Callable[[Column, int, Expression], Any]) -> Any:
    """A traced step as a Numba function of one column, the number of worlds and one number."""

    @intrinsic(prefer_literal=True)
    def compiled(typing_context: Any, column: Any, worlds: Any, number: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(column)(context, builder, arguments[0]).data
            given = Expression("input", (arguments[2],), "float")
            return emit_step(
                builder, (data, data), 1, 1, lambda rows: step(rows, worlds.literal_value, given)
            )

        return numba.float64(column, worlds, numba.float64), generate

    return compiled


def world_rows(setting: Setting) -> np.ndarray:
    """A world's rows at the start: one column, or one for each run where a value varies."""
    values, held, pushed = setting.values, setting.held, setting.pushed
    rows: dict[Any, Any] = dict(event_memory(EQUATIONS)) | values | {("one",): 1.0}
    with np.errstate(all="ignore"):  # a run names the reaction whose rate is not finite
        rows |= {part: tree_value(part[1], values.__getitem__) for part in FIXED_PARTS}
    for name in EQUATIONS.changing:
        rows["free", name] = float(name not in held or name in pushed)
    for name in PUSHABLE:
        rows["anchor", name] = values[name] if name in pushed else 0.0
        rows["speed", name] = INSTANT if name in pushed else 1.0
    for name in SET_BY_EVENTS:
        rows["open", name] = float(name not in held)
    table = np.empty((max(np.size(rows[key]) for key in ROW_KEYS), WORLD_SIZE))
    for row, key in enumerate(ROW_KEYS):
        table[:, row] = rows[key]
    return table
