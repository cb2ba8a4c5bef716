"""SBML events, with their assignments in molecules."""

from __future__ import annotations

from typing import Any

import libsbml
import sympy

from symscm.io.sbml.meanings import Meanings
from symscm.network import Event
from symscm.network.algebra import fresh_name
from symscm.runtime.errors import SymscmError


def read_events(meanings: Meanings) -> list[Event]:
    """The events. One whose trigger has no formula never fires, and is left out."""
    elements = meanings.model.getListOfEvents()
    ids = {element.getId() for element in elements}
    return [
        _event(meanings, element, element.getId() or fresh_name(f"event{position}", ids))
        for position, element in enumerate(elements, 1)
        if _has_math(element.getTrigger())
    ]


def _event(meanings: Meanings, element: libsbml.Event, name: str) -> Event:
    def formula(part: Any, role: str) -> sympy.Expr | None:
        if not _has_math(part):
            return None
        return meanings.math.number(part.getMath(), f"{role} event {name}", meanings.meaning)

    delay = formula(element.getDelay(), "The delay of")
    values = {
        item.getVariable(): formula(item, f"The value of {item.getVariable()} in")
        for item in element.getListOfEventAssignments()
        if item.isSetMath()
    }
    for key in values.keys() & meanings.rules.keys():
        raise SymscmError(f"Both event {name} and an assignment rule set {key}. Remove one.")
    from_trigger = element.getUseValuesFromTriggerTime()
    # A concentration becomes a count by the volume at the moment of the assignment.
    diluted = [key for key in values if meanings.varies(meanings.per_unit(key))]
    if diluted and not any(map(meanings.varies, values.values())):
        from_trigger = False
    if diluted and from_trigger and delay not in (None, 0):
        raise SymscmError(
            f"Event {name} computes the concentration of {diluted[0]} before its delay, during "
            "which the volume may change. Set an amount, or compute it after the delay."
        )
    trigger = element.getTrigger()
    return Event(
        name,
        meanings.math.condition(trigger.getMath(), f"Event {name}", meanings.meaning),
        {key: value * meanings.per_unit(key) for key, value in values.items()},
        fires_at_start=not trigger.getInitialValue(),
        persistent=trigger.getPersistent(),
        values_from_trigger=from_trigger,
        delay=delay,
        priority=formula(element.getPriority(), "The priority of"),
    )


def _has_math(part: Any) -> bool:
    return part is not None and part.isSetMath()
