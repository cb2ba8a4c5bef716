"""The tables that describe one network. A law is a function whose arguments name what it reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

Law = Callable[..., Any]
CLOCK = ""  # the key of time among the values; no name in a model is empty


class Reaction(NamedTuple):
    """A one-way step. ``needs`` lists the reactants whose shortage the law itself would miss."""

    name: str
    change: Mapping[str, float]
    rate: Law
    needs: Mapping[str, float] = {}


class Event(NamedTuple):
    """Assignments that are made whenever the trigger turns true."""

    name: str
    trigger: Law
    assignments: Mapping[str, Law]
    fires_at_start: bool = True
    persistent: bool = True
    values_from_trigger: bool = True


@dataclass(eq=False)
class Equations:
    """One network, as the code below reads it."""

    species: Sequence[str]
    inputs: Sequence[str]  # the species that no reaction changes
    values: Mapping[str, float | Law]  # parameters and initial amounts, each after what it reads
    rate_constants: Sequence[str]  # the parameters that cannot be negative
    pools: Sequence[Sequence[str]]  # the states of each closed first-order pool
    conserved: Sequence[Mapping[str, float]] = ()  # the weights of every other conserved total
    reactions: Sequence[Reaction] = ()
    slopes: Mapping[tuple[str, str], Law] = field(default_factory=dict)  # by reaction and species
    outputs: Mapping[str, Law] = field(default_factory=dict)
    events: Sequence[Event] = ()
    alarms: Sequence[Law] = ()  # the times at which a trigger or a rate may switch
    time_varying: Sequence[str] = ()  # the reactions and events that follow time more closely
    renamed: Mapping[str, str] = field(default_factory=dict)  # where Python needs another name
    molecules_per_unit: float = 1.0

    @cached_property
    def changing(self) -> list[str]:
        inputs = set(self.inputs)
        return [name for name in self.species if name not in inputs]

    @cached_property
    def readable(self) -> list[str]:
        """What can be observed and asked about."""
        return [*self.species, *self.outputs]

    @cached_property
    def totals(self) -> list[Mapping[str, float]]:
        """The weights of every conserved total."""
        return [*(dict.fromkeys(pool, 1) for pool in self.pools), *self.conserved]

    def reads(self, law: Law) -> list[str]:
        """The names that a law takes as arguments."""
        arguments = law.__code__.co_varnames[: law.__code__.co_argcount]
        return [CLOCK if name == "time" else self.renamed.get(name, name) for name in arguments]

    def apply(self, law: Law, values: Mapping[str, Any]) -> Any:
        """A law's value. Whoever uses it refuses what is not finite, and names the law."""
        with np.errstate(all="ignore"):
            return law(*[values[name] for name in self.reads(law)])

    def with_outputs(self, amounts: Mapping[str, Any], values: Mapping[str, Any]) -> dict:
        """The amounts, and each output that is computed from them."""
        known = {**values, **amounts}
        return {**amounts, **{name: self.apply(law, known) for name, law in self.outputs.items()}}
