"""The question turned round: cells that were seen under a treatment, had it been withheld."""

from typing import Any

from ..equations import Equations
from .forms import Actions, Do, Initial, Rescale, Scale, Schedule, by_names, single_valued
from .stages import stages


def withheld(
    equations: Equations, given: Do | None, do: Do | None, start: float
) -> tuple[Actions, Actions]:
    """A ``given`` under which ``do`` has acted from ``start``, and a ``do`` that takes it away again."""
    given, do = (single_valued(by_names(each), in_time=True) for each in (given, do))
    plan = stages(equations, given, do, start)
    parted = [stage for stage in plan if stage.counterfactual is not stage.factual]
    treatment, withholding = {}, {}
    for name in {name: None for stage in plan for name in stage.factual | stage.counterfactual}:
        treated = _action({stage.time: stage.counterfactual.get(name) for stage in plan})
        if treated is not None:
            treatment[name] = treated
        if any(stage.factual.get(name) != stage.counterfactual.get(name) for stage in parted):
            withholding[name] = _action({x.time: _instead(x.factual.get(name)) for x in parted})
    return treatment, withholding


def _instead(action: Any) -> Any:
    return Rescale(action.value) if isinstance(action, Scale) else action


def _action(entries: dict[float, Any]) -> Any:
    """The plainest action that has these values from these times on."""
    kept: dict[float, Any] = {}
    for time, action in entries.items():
        if not kept or isinstance(action, Initial) or action != list(kept.values())[-1]:
            kept[time] = action
    return kept[0.0] if list(kept) == [0.0] else Schedule(kept)
