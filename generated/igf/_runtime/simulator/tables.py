"""The reactions as tables, with code for each form of law, however many reactions share it."""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ..equations import CLOCK
from ..expressions import Form, Formula, function_of, variable
from ..numerics.emitter import Emitter
from ..numerics.native import DOUBLES, ENTRY, machine_code
from .layout import FIRST_WORLD_ROW, TIME_ROW, Layout

_INDEX = ir.IntType(64)
# From a column, a reaction's entries in ``laws`` and the shift of a world, to the propensity.
_RATE_FUNCTION = ir.FunctionType(ir.DoubleType(), [DOUBLES, ir.IntType(32).as_pointer(), _INDEX])
# Products of up to three rows are padded with ones, and computed in the loop itself: one form
# fewer is one unpredictable branch fewer.
_PRODUCTS = {
    Formula.of(law).form
    for law in (
        variable("k"),
        variable("k") * variable("A"),
        variable("k") * variable("A") * variable("B"),
    )
}
PRODUCT = 0  # their number among the forms


class Tables(NamedTuple):
    """Each ``*_from`` says where a reaction's entries start in the array that follows it.

    Rows are those of the first world.
    """

    rate_function: int  # the address of the code for every other form
    laws: np.ndarray  # for each reaction its form, then the rows that it reads
    changes_from: np.ndarray
    changed_rows: np.ndarray
    factor_rows: np.ndarray  # each change is multiplied by this row
    changes: np.ndarray
    dependents_from: np.ndarray
    dependents: np.ndarray  # the reactions whose rates a firing changes
    varying: np.ndarray  # (reaction, 2): those that have no law here, and the rows of their rates


@functools.lru_cache(maxsize=16)
def tables_of(layout: Layout) -> Tables:
    def row(key: Any) -> int:
        return TIME_ROW if key == CLOCK else FIRST_WORLD_ROW + layout.rows[key]

    def has_no_sign(key: Any) -> bool:
        return key >= 0 if isinstance(key, float) else key in layout.unsigned

    reactions, varying = layout.equations.reactions, set(layout.varying)
    forms: dict[tuple[Form, tuple[bool, ...]], int] = {}
    laws = [[PRODUCT, *[row(0.0)] * 3] for _ in reactions]
    readers: dict[Any, set[int]] = {}
    for at, law in layout.propensities.items():
        if at in varying:
            continue
        if law.form in _PRODUCTS and CLOCK not in law.operands:
            laws[at] = [PRODUCT, *map(row, (*law.operands, 1.0, 1.0)[:3])]
        else:
            form = law.form, tuple(map(has_no_sign, law.operands))
            laws[at] = [forms.setdefault(form, len(forms) + 1), *map(row, law.operands)]
        for name in law.names:
            readers.setdefault(name, set()).add(at)
    changes = [
        (row(name), row(("step", at, name)), 1.0)
        if callable(step)
        else (row(name), row(("free", name)), step)
        for at, reaction in enumerate(reactions)
        for name, step in reaction.change.items()
    ]
    changed_rows, factor_rows, steps = np.array(changes, float).reshape(-1, 3).T.copy()
    dependents = [sorted({at for s in r.change for at in readers.get(s, ())}) for r in reactions]
    width = max(map(len, laws), default=0)
    return Tables(
        _rate_function(list(forms), reads_time=CLOCK in readers) if forms else 0,
        np.array([law + [0] * (width - len(law)) for law in laws], np.uint32).reshape(
            len(laws), width
        ),
        _starts([reaction.change for reaction in reactions]),
        changed_rows.astype(np.uint32),
        factor_rows.astype(np.uint32),
        steps,
        _starts(dependents),
        np.array([at for group in dependents for at in group], np.uint32),
        np.array([(at, row(("rate", at))) for at in layout.varying], np.uint64).reshape(-1, 2),
    )


def _starts(groups: list[Any]) -> np.ndarray:
    return np.cumsum([0, *map(len, groups)]).astype(np.uint32)


def _rate_function(forms: list[tuple[Form, tuple[bool, ...]]], reads_time: bool) -> int:
    def write(module: ir.Module) -> None:
        function = ir.Function(module, _RATE_FUNCTION, ENTRY)
        column, law, shift = function.args
        builder = ir.IRBuilder(function.append_basic_block())

        def load(operand: int) -> Any:
            row = builder.zext(builder.load(builder.gep(law, [_INDEX(operand + 1)])), _INDEX)
            own = builder.add(row, shift)
            if reads_time:  # the clock is shared by the worlds
                own = builder.select(builder.icmp_unsigned("==", row, _INDEX(TIME_ROW)), row, own)
            return builder.load(builder.gep(column, [own]))

        cases = [function.append_basic_block() for _ in forms]
        switch = builder.switch(builder.load(law), cases[0])
        for number, ((form, signs), case) in enumerate(zip(forms, cases, strict=True), 1):
            switch.add_case(number, case)
            builder.position_at_end(case)
            rate = function_of(form)(*(variable(at, sign) for at, sign in enumerate(signs)))
            builder.ret(Emitter(builder, 1, load)(1.0 * rate))

    return machine_code(("rates", forms, reads_time), write)


@intrinsic
def _call_rate_function(
    typing_context: Any, address: Any, column: Any, laws: Any, first: Any, shift: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = context.make_array(column)(context, builder, arguments[1]).data
        law = builder.gep(
            context.make_array(laws)(context, builder, arguments[2]).data, [arguments[3]]
        )
        function = builder.inttoptr(arguments[0], _RATE_FUNCTION.as_pointer())
        return builder.call(function, [rows, law, arguments[4]])

    return numba.float64(numba.intp, column, laws, numba.uint64, numba.uint64), generate


@numba.njit(_nrt=False, inline="always")
def rate_of(column: np.ndarray, tables: Tables, reaction: Any, shift: Any) -> float:
    """The propensity of one reaction, in the world whose rows lie ``shift`` after the first's."""
    laws = tables.laws
    if laws[reaction, 0] == PRODUCT:
        pair = column[laws[reaction, 1] + shift] * column[laws[reaction, 2] + shift]
        return pair * column[laws[reaction, 3] + shift]
    first = np.uint64(reaction) * np.uint64(laws.shape[1])
    return _call_rate_function(tables.rate_function, column, laws, first, shift)


@numba.njit(_nrt=False, inline="always")
def fire(column: np.ndarray, tables: Tables, reaction: Any, shift: Any) -> None:
    for at in range(tables.changes_from[reaction], tables.changes_from[reaction + np.uint64(1)]):
        factor = column[tables.factor_rows[at] + shift]
        column[tables.changed_rows[at] + shift] += tables.changes[at] * factor
