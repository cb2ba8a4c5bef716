"""Refuses the handlers that would otherwise give another distribution in silence."""

from collections.abc import Collection, Iterator
from typing import Any

import pyro
from torch import Tensor


def handled_names() -> Iterator[tuple[Collection[str], bool]]:
    """The names that each active handler sets, and whether it intervenes. It ignores unknown ones."""
    for handler in pyro.poutine.runtime._PYRO_STACK:
        if hasattr(handler, "actions"):  # ChiRho's do
            yield handler.actions, True
        elif hasattr(handler, "data"):
            yield handler.data, isinstance(handler, pyro.poutine.do_messenger.DoMessenger)


@pyro.poutine.runtime.effectful(type="check_handlers")
def check_handlers(p: Any, computed: Collection[str], joint: Collection[str] = ()) -> None:
    """Refuse a use of pyro.do, pyro.condition or ChiRho that would give a wrong answer.

    ``computed`` names follow from others. ``joint`` sites are conditionals of a joint distribution,
    not mechanisms. A parameter that is a tensor may come from a site of the caller's.
    """
    numbers = [name for name, value in vars(p).items() if not isinstance(value, Tensor)]
    worlds = any(getattr(handler, "plates", None) for handler in pyro.poutine.runtime._PYRO_STACK)
    for named, intervenes in handled_names():
        if ignored := [name for name in (*numbers, *computed) if name in named]:
            raise ValueError(f"{ignored} are not drawn. Set Parameters, or name another site.")
        if intervenes and (cut := [name for name in joint if name in named]):
            raise ValueError(f"{cut} are drawn jointly with others. Use do= of twin_model or scm.")
        if intervenes and worlds:
            raise ValueError("ChiRho's worlds would get fresh noise. Use scm.generative_model.")
