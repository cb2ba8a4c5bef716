"""The families of laws. Each module here has a RANK and ``derive(pool, context)``.

``derive`` checks its family's conditions, and returns None where they fail. The lowest rank that
applies wins.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from types import ModuleType

from symscm.derivation.mechanism import Context, Mechanism
from symscm.network import Pool


@functools.cache
def _families() -> list[ModuleType]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return sorted(modules, key=lambda module: module.RANK)


def derive_pool(pool: Pool, context: Context) -> Mechanism:
    return next(filter(None, (family.derive(pool, context) for family in _families())))
