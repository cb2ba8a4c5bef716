"""A law as hashable data, which can be called like the law itself."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import arrays
from .derivatives import derivative
from .graph import OPERATORS, Expression, as_expression, transform, variable

# The steps of a computation, the last of which is its result. A step is an operation and the
# positions of its arguments among the earlier steps; or ("operand",), or ("constant", number).
Form = tuple[tuple[Any, ...], ...]


@dataclass(frozen=True)
class Formula:
    """A law as data. Laws that differ only in their names and numbers have one ``form``.

    Attributes:
        form: The arithmetic.
        operands: What fills each operand of the form: a name, or a float.
    """

    form: Form
    operands: tuple[Any, ...]

    @staticmethod
    def of(value: Any) -> "Formula":
        """The formula of an expression or a number."""
        steps: list[tuple[Any, ...]] = []
        operands: list[Hashable] = []
        positions: dict[Hashable, int] = {}

        def add(step: tuple[Any, ...], identity: tuple[Any, ...]) -> int:
            if identity not in positions:
                positions[identity] = len(steps)
                steps.append(step)
                if step == ("operand",):
                    operands.append(identity[1])
            return positions[identity]

        def number(value: Any, part_of_form: bool) -> int:
            if part_of_form or isinstance(value, bool):
                return add(("constant", value), ("constant", repr(value)))
            return add(("operand",), ("number", value, len(steps)))

        def rule(node: Expression, made: list[Any]) -> int:
            if node.operation == "input":
                return add(("operand",), ("input", made[0]))
            if node.operation == "constant":
                return number(made[0], False)
            for at, argument in enumerate(node.arguments):
                if not isinstance(argument, Expression):
                    # A known exponent decides how a power is computed.
                    made[at] = number(argument, node.operation == "**" and at == 1)
            step = (node.operation, *made)
            return add(step, step)

        transform([as_expression(value)], rule)
        return Formula(tuple(steps), tuple(operands))

    @functools.cached_property
    def names(self) -> list[Any]:
        """What it reads, in the order in which it takes their values."""
        return [operand for operand in self.operands if not isinstance(operand, float)]

    @property
    def size(self) -> int:
        """The number of operations and operands."""
        return len(self.form)

    def __call__(self, *values: Any) -> Any:
        """The value, from that of each of ``names``: numbers, arrays, tensors or expressions."""
        given = iter(values)
        operands = [np.float64(x) if isinstance(x, float) else next(given) for x in self.operands]
        return function_of(self.form)(*operands)

    def expression(self, look_up: Callable[[Any], Any] = variable) -> Any:
        """The expression, with each name replaced by what ``look_up`` gives for it."""
        with np.errstate(all="ignore"):
            return self(*map(look_up, self.names))

    def derivative(self, name: Hashable) -> "Formula":
        """The derivative by a name. It is worked out once for each form."""
        if name not in self.names:
            return Formula.of(0.0)
        general = _derivative_of_form(self.form, self.operands.index(name))
        operands = (x if isinstance(x, float) else self.operands[x] for x in general.operands)
        return Formula(general.form, tuple(operands))


@functools.lru_cache(maxsize=1 << 14)
def _derivative_of_form(form: Form, position: int) -> Formula:
    """Its names are positions among the operands of ``form``."""
    operands = map(variable, range(form.count(("operand",))))
    return Formula.of(derivative(function_of(form)(*operands), position))


@functools.lru_cache(maxsize=1 << 14)
def function_of(form: Form) -> Callable[..., Any]:
    """A form as a Python function of its operands, which runs as fast as a hand-written one.

    Its source holds only positions, numbers and the names of operations: nothing from a model.
    """
    operands, lines = [], []
    for at, (operation, *arguments) in enumerate(form):
        values = [f"v{argument}" for argument in arguments]
        if operation == "operand":
            operands.append(f"v{at}")
        elif operation == "constant":
            lines.append(f"v{at} = {arguments[0]!r}")
        elif operation == "negative":
            lines.append(f"v{at} = -{values[0]}")
        elif operation in OPERATORS:
            lines.append(f"v{at} = {values[0]} {operation} {values[1]}")
        else:
            lines.append(f"v{at} = arrays.{operation}({', '.join(values)})")
    body = "\n    ".join([*lines, f"return v{len(form) - 1}"])
    scope: dict[str, Any] = {"arrays": arrays, "inf": math.inf, "nan": math.nan}
    exec(f"def formula({', '.join(operands)}):\n    {body}", scope)
    return scope["formula"]
