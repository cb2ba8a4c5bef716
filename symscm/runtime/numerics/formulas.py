"""Evaluates many laws at once."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array, floats, namespace
from ..equations import Law


class Formulas:
    """Many laws as one function of a table whose last axis runs over names."""

    def __init__(self, laws: Sequence[Law], operands: Sequence[Sequence[int]]) -> None:
        self.singly = list(zip(laws, operands, strict=True))
        forms: dict[object, list[int]] = {}
        for at, law in enumerate(laws):
            code = law.__code__
            forms.setdefault((code.co_code, code.co_consts, code.co_names), []).append(at)
        self.forms = [
            (laws[members[0]], np.array([operands[at] for at in members], dtype=int).T)
            for members in forms.values()
        ]
        self.order = np.argsort([at for members in forms.values() for at in members])

    def __call__(self, table: Array) -> Array:
        xp = namespace(table)
        with np.errstate(all="ignore"):
            if xp is np and table.ndim == 1 and len(self.singly) <= 8 * len(self.forms):
                row = list(table)
                return np.array([law(*[row[at] for at in ats]) for law, ats in self.singly], float)
            parts = [table[..., :0]]
            for law, columns in self.forms:  # laws of one form are evaluated in one call
                value = floats(law(*[table[..., column] for column in columns]), table)
                parts.append(xp.broadcast_to(value, (*table.shape[:-1], columns.shape[1])))
        return xp.concatenate(parts, -1)[..., self.order]
