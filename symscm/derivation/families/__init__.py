"""The families of laws. Each module here has a RANK and ``derive(pools, context)``.

``derive`` checks its family's conditions on the pools of one block, and returns None where they
fail. The lowest rank that applies wins.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Sequence
from types import ModuleType

from symscm.derivation.context import Context
from symscm.derivation.mechanism import Mechanism
from symscm.network import Pool


@functools.cache
def _families() -> list[ModuleType]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return sorted(modules, key=lambda module: module.RANK)


def derive_mechanism(pools: Sequence[Pool], context: Context) -> Mechanism:
    """The law of some pools together, given their parents."""
    return next(filter(None, (family.derive(pools, context) for family in _families())))
