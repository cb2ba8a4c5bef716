"""Three worlds at once: factual, treated, and treated with mediators that follow the factual course.

They are run as one network, which has a copy of every name for each world.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import maximum, minimum, where
from ..equations import CLOCK, Equations, Event, Reaction
from ..errors import SymscmError, listing
from ..expressions import Formula, variable
from ..interventions import Actions, Stage, entered, moving_names, resolve
from ..setting import Setting
from ..whole_molecules import in_counts
from .runner import OdeRunner, Runner

WORLDS = ("factual", "treated", "nested")
MOST_EVENTS = 1e8  # of one run; a thousand such would take hours


@dataclass(frozen=True)
class NestedWorlds:
    """The network of the three worlds. If ``exact``, they share each reaction's clock."""

    equations: Equations
    mediators: frozenset[str]  # whole pools
    exact: bool

    def paths(
        self,
        plan: Sequence[Stage],
        times: np.ndarray,
        names: Sequence[str],
        runs: int,
        seed: Any,
        state: Mapping[str, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Values as (run, time, world, name), in the order of WORLDS.

        Args:
            plan: The stages, up to the last time.
            times: The times to record, none before the runs begin.
            names: What to record.
            runs: How many runs.
            seed: A whole number or a NumPy Generator.
            state: The factual amounts, by run, when `do` first acts. The runs then begin there, and
                otherwise in the initial state.
        """
        equations = self.equations
        recorded = [self._copy(name, world) for world in WORLDS for name in names]
        kind = Runner if self.exact else OdeRunner
        runner = kind(_network_of(self), times, runs, seed, recorded, max_events=MOST_EVENTS)
        if state is None:
            first = 0
            settings = [resolve(equations, history[0]) for history in _histories(plan[:1])]
        else:
            first = next(at for at, x in enumerate(plan) if x.counterfactual is not x.factual)
            now = resolve(equations, plan[0].factual)
            now = replace(now, values={**now.values, **state, CLOCK: np.float64(plan[first].time)})
            _, factual, treated = plan[first]
            histories = ([plan[0].factual, factual, own] for own in (factual, treated, treated))
            settings = [entered(equations, now, history) for history in histories]
        parts = []
        memory: Mapping[Any, Any] = {}  # with what the events remember
        for at in range(first, len(plan)):
            end = plan[at + 1].time if at + 1 < len(plan) else np.inf
            inside = times[(times >= plan[at].time) & (times < end)]
            joint = self._joined(settings, memory)
            table, (joint,) = runner.advance([joint], np.append(inside, min(end, times[-1])), True)
            parts.append(table[:, :-1])
            if end < np.inf:
                memory = joint.values
                pairs = zip(self._parted(joint, settings), _histories(plan[: at + 2]), strict=True)
                settings = [entered(equations, now, history) for now, history in pairs]
        return np.concatenate(parts, 1).reshape(runs, len(times), len(WORLDS), len(names))

    def _copy(self, name: str, world: str) -> str:
        """What a name is called in a world. The nested world has the factual world's mediators."""
        if name == CLOCK:
            return name
        return f"{name} ({'factual' if world == 'nested' and name in self.mediators else world})"

    def _owns(self, name: str, world: str) -> bool:
        return world != "nested" or name not in self.mediators

    def _joined(self, settings: Sequence[Setting], memory: Mapping[Any, Any]) -> Setting:
        values: dict[Any, Any] = {**memory, CLOCK: settings[0].values[CLOCK]}
        held, pushed = set(), set()
        for world, setting in zip(WORLDS, settings, strict=True):
            if self.exact and setting.pushed:
                raise SymscmError(
                    f"Three exact worlds cannot hold {listing(setting.pushed)} within its pool. "
                    "Use Reservoir, or Scale a rate."
                )
            own = in_counts(self.equations, setting).values if self.exact else setting.values
            names = (name for name in self.equations.values if self._owns(name, world))
            copies = {name: self._copy(name, world) for name in names}
            values |= {copy: own[name] for name, copy in copies.items()}
            held |= {copies[name] for name in setting.held & copies.keys()}
            pushed |= {copies[name] for name in setting.pushed & copies.keys()}
        return Setting(values, frozenset(held), frozenset(pushed))

    def _parted(self, joint: Setting, settings: Sequence[Setting]) -> Iterator[Setting]:
        names = [CLOCK, *moving_names(self.equations)]
        for world, setting in zip(WORLDS, settings, strict=True):
            now = {name: joint.values[self._copy(name, world)] for name in names}
            yield replace(setting, values=setting.values | now)

    def _law(self, law: Any, world: str) -> Any:
        """A law of one world. A number or None stays as it is."""
        if not callable(law):
            return law
        formula = self.equations.formula(law)
        return Formula.of(formula.expression(lambda name: variable(self._copy(name, world))))

    def _table(self, laws: Mapping[str, Any], world: str) -> dict[str, Any]:
        return {self._copy(name, world): self._law(law, world) for name, law in laws.items()}

    def network(self) -> Equations:
        """Its values are blank, since every run is given its own."""
        one = self.equations

        def copies(names: Any) -> list[str]:
            return list(dict.fromkeys(self._copy(x, world) for world in WORLDS for x in names))

        pools = [
            [self._copy(name, world) for name in pool]
            for world, pool in itertools.product(WORLDS, () if self.exact else one.pools)
            if self._owns(pool[0], world)
        ]
        return Equations(
            species=copies(one.species),
            inputs=copies(one.inputs),
            values=dict.fromkeys(copies(one.values), 0.0),
            rate_constants=copies(one.rate_constants),
            pools=pools,
            reactions=[step for reaction in one.reactions for step in self._steps(reaction)],
            events=[self._event(event, world) for world in WORLDS for event in one.events],
        )

    def _steps(self, reaction: Reaction) -> Iterator[Reaction]:
        """On one clock, a reaction fires in just some worlds while all their rates exceed the rest."""
        own = {
            world: reaction._replace(
                name=f"{reaction.name} ({world})",
                change=self._table(reaction.change, world),
                rate=self._law(reaction.rate, world),
                needs=self._table(reaction.needs, world),
            )
            for world in WORLDS
            if all(self._owns(name, world) for name in reaction.change)
        }
        if reaction.continuous or not self.exact:
            yield from own.values()
            return
        rates = {world: _propensity(step) for world, step in own.items()}
        for size in range(1, len(own) + 1):
            for some in itertools.combinations(own, size):
                least = functools.reduce(minimum, (rates[world] for world in some))
                rest = functools.reduce(maximum, (rates[x] for x in own if x not in some), 0.0)
                change = {name: n for world in some for name, n in own[world].change.items()}
                rate = Formula.of(maximum(least - rest, 0.0))
                yield Reaction(f"{reaction.name} ({listing(some)})", change, rate)

    def _event(self, event: Event, world: str) -> Event:
        assignments = {k: law for k, law in event.assignments.items() if self._owns(k, world)}
        return event._replace(
            name=f"{event.name} ({world})",
            trigger=self._law(event.trigger, world),
            assignments=self._table(assignments, world),
            delay=self._law(event.delay, world),
            priority=self._law(event.priority, world),
        )


def _propensity(reaction: Reaction) -> Any:
    """As an expression that is 0 where a reactant is short."""
    rate = _expression(reaction.rate)
    for name, count in reaction.needs.items():
        rate = where(variable(name) >= _expression(count), rate, 0.0)
    return rate


def _expression(law: Any) -> Any:
    return law.expression() if isinstance(law, Formula) else law


def _histories(plan: Sequence[Stage]) -> list[list[Actions]]:
    treated = [stage.counterfactual for stage in plan]
    return [[stage.factual for stage in plan], treated, treated]


_network_of = functools.lru_cache(maxsize=8)(NestedWorlds.network)  # code is kept by network
