"""The reactions as tables, with code for each form of law, however many reactions share it."""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from ..expressions import Expression
from ..numerics.emitter import Emitter, _power
from .network import EQUATIONS
from .step import (
    FIRST_WORLD_ROW,
    ROWS,
    WORLD_SIZE,
    Column,
    World,
    propensity,
)

_PRODUCT = ("*", ("*", True, True), True)  # the form of k*A*B; shorter products are padded with 1


class Tables(NamedTuple):
    """Each ``*_from`` says where a reaction's entries start in the array that follows it."""

    laws: np.ndarray  # for each reaction its form, then the rows that it reads
    literals: np.ndarray  # for each reaction the numbers in its law
    changes_from: np.ndarray
    changed_rows: np.ndarray
    free_rows: np.ndarray
    changes: np.ndarray
    dependents_from: np.ndarray
    dependents: np.ndarray  # the reactions whose rates a firing changes


def _form(value: Any, rows: list[int], literals: list[float]) -> Any:
    """The shape of a traced law. Its rows and numbers are moved to the two lists."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if not isinstance(value, Expression):
        literals.append(value)
        return "number"
    if value.operation == "input":
        rows.append(value.arguments[0])
        return value.never_negative
    if value.operation == "**" and not isinstance(value.arguments[1], Expression):
        return (
            _form(_power(*value.arguments), rows, literals)
            if 2 * value.arguments[1] % 1 == 0
            else ("**", *(_form(x, rows, literals) for x in value.arguments))
        )
    return (value.operation, *(_form(argument, rows, literals) for argument in value.arguments))


def _law(form: Any, inputs: list[Any]) -> Any:
    """The reverse of _form: inputs are numbered, rows from 0 up and numbers from -1 down."""
    if isinstance(form, tuple):
        return Expression.traced(form[0], *(_law(part, inputs) for part in form[1:]))
    if form in ("true", "false"):
        return form == "true"
    inputs.append(form)
    numbers = inputs.count("number")
    place = -numbers if form == "number" else len(inputs) - numbers - 1
    return Expression("input", (place,), "float", form is True)


@functools.cache
def forms_and_tables() -> tuple[list[Any], Tables]:
    forms: dict[Any, int] = {}
    laws, literals = [], []
    readers: dict[int, set[int]] = {}
    world = World(Column())
    for at, reaction in enumerate(EQUATIONS.reactions):
        rows: list[int] = []
        numbers: list[float] = []
        form = _form(propensity(reaction, world), rows, numbers)
        if form in (True, _PRODUCT[1]):  # one form fewer is one unpredictable branch fewer
            form, rows = _PRODUCT, (rows + [world.first + ROWS["one",]] * 2)[:3]
        laws.append([forms.setdefault(form, len(forms)), *rows])
        literals.append(numbers)
        for row in rows:
            readers.setdefault(row, set()).add(at)
    changed = [[world.first + ROWS[name] for name in r.change] for r in EQUATIONS.reactions]
    dependents = [sorted({at for row in rows for at in readers.get(row, ())}) for rows in changed]
    return list(forms), Tables(
        _padded(laws, np.uint32),
        _padded(literals, np.float64),
        _starts(changed),
        np.array([row for rows in changed for row in rows], np.uint32),
        np.array(
            [world.first + ROWS["free", s] for r in EQUATIONS.reactions for s in r.change],
            np.uint32,
        ),
        np.array([step for r in EQUATIONS.reactions for step in r.change.values()], np.float64),
        _starts(dependents),
        np.array([at for group in dependents for at in group], np.uint32),
    )


def _padded(rows: list[list[Any]], dtype: type) -> np.ndarray:
    width = max(map(len, rows), default=0)
    padded = [row + [0] * (width - len(row)) for row in rows]
    return np.array(padded, dtype).reshape(len(rows), width)


def _starts(groups: list[list[int]]) -> np.ndarray:
    return np.cumsum([0, *map(len, groups)]).astype(np.uint32)


@intrinsic
def rate_of(typing_context: Any, column: Any, tables: Any, reaction: Any, world: Any) -> Any:
    """The propensity of one reaction in one world of a single column."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        forms, known = forms_and_tables()

        def entry(table: int, at: int) -> Any:
            array = builder.extract_value(arguments[1], table)
            data = context.make_array(tables[table])(context, builder, array).data
            start = builder.mul(arguments[2], cgutils.intp_t(known[table].shape[1]))
            return builder.load(builder.gep(data, [builder.add(start, cgutils.intp_t(at))]))

        def load(at: int) -> Any:
            if at < 0:
                return entry(1, -at - 1)
            row = builder.zext(entry(0, at + 1), cgutils.intp_t)
            shift = builder.mul(arguments[3], cgutils.intp_t(WORLD_SIZE))
            if EQUATIONS.alarms:  # the clock is shared by the worlds
                own = builder.icmp_unsigned(">=", row, cgutils.intp_t(FIRST_WORLD_ROW))
                shift = builder.select(own, shift, cgutils.intp_t(0))
            data = context.make_array(column)(context, builder, arguments[0]).data
            return builder.load(builder.gep(data, [builder.add(row, shift)]))

        result = cgutils.alloca_once(builder, context.get_value_type(numba.float64))
        cases = [builder.append_basic_block("form") for _ in forms]
        done = builder.append_basic_block("evaluated")
        switch = builder.switch(entry(0, 0), cases[0])
        for number, (form, case) in enumerate(zip(forms, cases, strict=True)):
            switch.add_case(number, case)
            builder.position_at_end(case)
            builder.store(Emitter(builder, 1, load)(_law(form, [])), result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return numba.float64(column, tables, numba.intp, numba.intp), generate


@numba.njit(_nrt=False, inline="always")
def fire(column: np.ndarray, tables: Tables, reaction: int, world: int) -> None:
    shift = np.uint64(world * WORLD_SIZE)
    for at in range(tables.changes_from[reaction], tables.changes_from[reaction + 1]):
        column[tables.changed_rows[at] + shift] += (
            tables.changes[at] * column[tables.free_rows[at] + shift]
        )
