"""Takes out of each rate law the parts that stay fixed during a run, to be computed only once.

Published laws are full of them: volumes, unit conversions and powers of constants.
"""

import functools
import operator
from collections.abc import Callable, Container, Iterator
from typing import Any

from ..arrays import elementwise
from ..equations import Equations, Law
from ..expressions import Expression

Tree = Any  # a number, a name, or (operation, *trees); ("fixed", tree) is looked up like a name
LONGEST_FOLDED_LAW = 1800  # in bytes of code; the tree of a longer one is too deep to walk
_CONDITIONS: dict[str, Callable] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
_OPERATORS: dict[str, Callable] = _CONDITIONS | {
    "+": operator.add,
    "safe sum": operator.add,  # of terms that cannot cancel
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "negative": operator.neg,
}


def folded(equations: Equations, law: Law, fixed: Container[str], unsigned: Container[str]) -> Tree:
    """The law as a tree, in which what depends on ``fixed`` names alone is marked."""
    names = equations.reads(law)
    if len(law.__code__.co_code) > LONGEST_FOLDED_LAW:
        return (law, *names)
    value = law(*(Expression("input", (name,), "float", name in unsigned) for name in names))
    return _marked(_regrouped(_as_tree(value), fixed), fixed)


def tree_value(tree: Tree, look_up: Callable[[Any], Any]) -> Any:
    if not isinstance(tree, tuple):
        return look_up(tree) if isinstance(tree, str) else tree
    operation, *parts = tree
    if operation == "fixed":
        return look_up(tree)
    function = operation if callable(operation) else _OPERATORS.get(operation)
    return (function or elementwise(operation))(*[tree_value(part, look_up) for part in parts])


def fixed_parts(tree: Tree) -> Iterator[Tree]:
    if isinstance(tree, tuple) and tree[0] == "fixed":
        yield tree
    elif isinstance(tree, tuple):
        for part in tree[1:]:
            yield from fixed_parts(part)


def _as_tree(value: Any) -> Tree:
    if not isinstance(value, Expression):
        return value
    if value.operation == "input":
        return value.arguments[0]
    safe = value.operation == "+" and value.never_negative
    return ("safe sum" if safe else value.operation, *map(_as_tree, value.arguments))


def _is_fixed(tree: Tree, fixed: Container[str]) -> bool:
    if isinstance(tree, tuple):
        return all(_is_fixed(part, fixed) for part in tree[1:])
    return not isinstance(tree, str) or tree in fixed


def _is_product(tree: Tree) -> bool:
    """A square is left whole, since that is how a power takes few steps."""
    return isinstance(tree, tuple) and tree[0] in ("*", "/") and tree[1] != tree[2]


def _factors(tree: Tree, above: bool = True) -> Iterator[tuple[Tree, bool]]:
    """Each factor, and whether it stands above the line."""
    if _is_product(tree):
        yield from _factors(tree[1], above)
        yield from _factors(tree[2], above == (tree[0] == "*"))
    else:
        yield tree, above


def _regrouped(tree: Tree, fixed: Container[str]) -> Tree:
    """Gather the fixed factors of each product.

    That changes the rounding, so it stops at a difference, a comparison or a step function, where
    the last digit can decide.
    """
    if not isinstance(tree, tuple) or _is_fixed(tree, fixed):
        return tree
    if not _is_product(tree):
        smooth = tree[0] in ("safe sum", "*", "sqrt", "exp", "where")
        smooth = smooth or tree[0] == "**" and _is_fixed(tree[2], fixed)
        return (tree[0], *(_regrouped(part, fixed) for part in tree[1:])) if smooth else tree
    groups: dict[tuple[bool, bool], list[Tree]] = {}
    for factor, above in _factors(tree):
        groups.setdefault((_is_fixed(factor, fixed), above), []).append(_regrouped(factor, fixed))

    def quotient(above: list[Tree], below: list[Tree]) -> Tree:
        top, bottom = (
            functools.reduce(lambda *pair: ("*", *pair), factors or [1.0])
            for factors in (above, below)
        )
        return ("/", top, bottom) if below else top

    fixed_above, fixed_below, above_line, below_line = (
        groups.get((is_fixed, above), []) for is_fixed in (True, False) for above in (True, False)
    )
    constant = [quotient(fixed_above, fixed_below)] if fixed_above or fixed_below else []
    return quotient(constant + above_line, below_line)


def _marked(tree: Tree, fixed: Container[str]) -> Tree:
    if not isinstance(tree, tuple):
        return tree
    if tree[0] not in _CONDITIONS and _is_fixed(tree, fixed):
        return ("fixed", tree)
    return (tree[0], *(_marked(part, fixed) for part in tree[1:]))
