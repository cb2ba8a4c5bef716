"""A question about the equilibrium of a network whose events come to an end."""

import functools
from dataclasses import replace

from ..equations import Equations, Event
from ..interventions import Initial, Scale, resolve
from ..numerics.fates import may_die_out
from .question import Question
from .worlds import World


def after_events(question: Question) -> Question:
    """The same question of the networks that hold in the end. `do` acts from the start, events included."""
    worlds = tuple(map(_self_contained, question.worlds))
    before, after = worlds[0].actions, worlds[-1].actions
    do = dict.fromkeys(before.keys() - after.keys())
    do |= {name: action for name, action in after.items() if before.get(name) != action}
    set_by_events = {name for e in question.factual.equations.events for name in e.assignments}
    do |= {k: x for k, x in question.do.items() if isinstance(x, Scale) and k not in set_by_events}
    seen = question.seen.of(worlds[0].equations.readable)
    return replace(question, worlds=worlds, seen=seen, do=do, start=0.0)


@functools.lru_cache(maxsize=64)
def _self_contained(world: World) -> World:
    """The final world, with actions that say all that the events have done."""
    final = world.final
    plain, actions = resolve(final.equations, world.actions).values, dict(world.actions)
    changing = set(final.equations.changing)
    for name in final.equations.values:
        value = float(final.setting.values[name])
        if value != plain[name] and name not in final.setting.held:
            actions[name] = Initial(value) if name in changing else value
    return replace(final, actions=actions)


def ends_surely(world: World) -> bool:
    """Whether every cell has the equilibrium that the deterministic path through the events has."""
    final, equations = world.final, world.equations
    if final.ending is None or all(reaction.continuous for reaction in equations.reactions):
        return True
    if final.ending.armed or not final.settles or final.steady.depends_on_path:
        return False
    if final.other_states or len(may_die_out(final.kinetics, final.steady)):
        return False
    return all(
        _is_sure(world, event, name) for event in equations.events for name in event.assignments
    )


def adds_a_dose(equations: Equations, event: Event, name: str) -> bool:
    """Whether an event adds to a species an amount that reads no changing species."""
    value = equations.formula(event.assignments[name])
    read, slope = set(equations.changing).intersection(value.names), value.derivative(name)
    return read == {name} and not slope.names and slope() == 1


def _is_sure(world: World, event: Event, name: str) -> bool:
    """Whether an assignment leaves nothing random behind that lasts."""
    equations = world.equations
    value = equations.formula(event.assignments[name])
    random = set(equations.changing).intersection(value.names)
    if name not in equations.changing:
        return not random
    totals = [total for total in equations.totals if name in total]
    if not totals:
        return True
    if random:
        return adds_a_dose(equations, event, name)
    members = {member for total in totals for member in total}
    empty = all(not any(world.setting.values[member] for member in total) for total in totals)
    return empty and _assignments(equations, members) == 1


def _assignments(equations: Equations, names: set[str]) -> int:
    return sum(not names.isdisjoint(event.assignments) for event in equations.events)
