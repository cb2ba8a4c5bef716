"""Laws as expression graphs: what they read, their derivatives, and which of them are alike.

A law is plain Python. Calling it on ``variable``s records its arithmetic as an ``Expression``.
A ``Formula`` is that record as hashable data, and can be called like the law itself.
"""

from .derivatives import derivative
from .formula import Form, Formula, function_of
from .graph import (
    COMPARISONS,
    LOGIC,
    OPERATORS,
    STEP_FUNCTIONS,
    Expression,
    as_expression,
    is_never_negative,
    nodes,
    operate,
    transform,
    variable,
)

__all__ = [
    "COMPARISONS",
    "Expression",
    "Form",
    "Formula",
    "LOGIC",
    "OPERATORS",
    "STEP_FUNCTIONS",
    "as_expression",
    "derivative",
    "function_of",
    "is_never_negative",
    "nodes",
    "operate",
    "transform",
    "variable",
]
