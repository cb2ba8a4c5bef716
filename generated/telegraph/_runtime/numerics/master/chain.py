"""The Markov chain of some species, in one world or in several coupled ones."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...equations import CLOCK, Equations, Reaction
from ...errors import SymscmError, listing
from ...setting import Setting
from ...whole_molecules import in_counts

INSTANT = 1e30  # how much faster a molecule leaves a pushed state: too fast to be seen there


def needed_species(equations: Equations, setting: Setting, names: Iterable[str]) -> list[str]:
    """The species that vary, among ``names`` and all that the course of those depends on."""
    still = {*equations.inputs, *(setting.held - setting.pushed)}
    varying = set(equations.species) - still
    sources: dict[str, list[str]] = {name: [] for name in varying}
    for reaction in equations.reactions:
        for name in varying.intersection(reaction.change):
            sources[name] += [*equations.reads(reaction.rate), *reaction.needs]
    for pool in equations.pools:
        if not setting.pushed.isdisjoint(pool):
            for name in varying.intersection(pool):
                sources[name] += pool
    sources |= {name: equations.reads(law) for name, law in equations.outputs.items()}
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += sources.get(name, ())
    return [name for name in equations.changing if name in found and name in varying]


class Chain:
    """States are columns of whole numbers: a row for each species that varies in each world.

    The worlds share each reaction's clock. It fires in exactly those of a group at the amount by
    which their least propensity exceeds the greatest of the others.

    Args:
        equations: The network.
        settings: One for each world, with single numbers. Their amounts are the initial state.
        names: The species and outputs to follow, with all that they depend on. By default, all.
        copied: Whole pools whose species copy, in the last world, their course in the first.

    Attributes:
        rows: For each world, the row of each species that varies in it.
        steps: The change that each channel makes, as (row, channel).
        initial: The initial state, as (row, 1).
    """

    def __init__(
        self,
        equations: Equations,
        settings: Sequence[Setting],
        names: Iterable[str] | None = None,
        copied: Collection[str] = (),
    ) -> None:
        self.equations, self.copied = equations, frozenset(copied)
        self.names = tuple(equations.readable if names is None else names)
        self.settings = [in_counts(equations, setting) for setting in settings]
        self.rows: list[dict[str, int]] = []
        self.owned: list[dict[str, int]] = []  # the rows that a world's own reactions change
        for world in range(len(settings)):
            self._add_rows(world)
        self.size = sum(map(len, self.owned))
        self.reactions = [
            (reaction, worlds)
            for reaction in equations.reactions
            if (worlds := [w for w, own in enumerate(self.owned) if own.keys() & reaction.change])
        ]
        self._check_supported()
        self._add_channels()
        self.initial = self.states_of([setting.values for setting in self.settings])

    def _add_rows(self, world: int) -> None:
        setting, shared = self.settings[world], {}
        if self.copied and world == len(self.settings) - 1:
            shared = {name: row for name, row in self.rows[0].items() if name in self.copied}
            still = {name: self.settings[0].values[name] for name in self.copied}
            held, pushed = setting.held | self.copied, setting.pushed - self.copied
            setting = replace(setting, values=setting.values | still, held=held, pushed=pushed)
            self.settings[world] = setting
        names = [*self.names, *(self.copied if world == 0 else ())]
        species = needed_species(self.equations, setting, names)
        self.owned.append(dict(zip(species, itertools.count(sum(map(len, self.owned))))))
        self.rows.append(self.owned[-1] | shared)

    def _check_supported(self) -> None:
        equations = self.equations
        read = {*self.names, *(name for rows in self.rows for name in rows)}
        for law in (equations.outputs[name] for name in self.names if name in equations.outputs):
            read.update(equations.reads(law))
        for reaction, _ in self.reactions:
            read.update(equations.reads(reaction.rate), reaction.needs)
            if reaction.continuous:
                raise SymscmError(
                    f"{listing(reaction.change)} follows a rate rule, and the master equation "
                    "counts molecules. Use method='paths', or simulate it."
                )
        for event in equations.events:
            if not read.isdisjoint(event.assignments):
                raise SymscmError(
                    f"The master equation does not follow events, such as {event.name}. "
                    "Use method='paths' with time=."
                )
        for setting, name in itertools.product(self.settings, read):
            if np.ndim(setting.values.get(name, 0)):
                raise SymscmError(f"do gives {name} several values. The master equation takes one.")

    def _add_channels(self) -> None:
        """Groups of worlds whose firings make the same change share a channel."""
        channels: dict[tuple[int, ...], int] = {}
        self.groups: list[list[tuple[int, tuple[int, ...]]]] = []  # by reaction: channel, worlds
        for reaction, worlds in self.reactions:
            changes = {world: self._change(reaction, world) for world in worlds}
            self.groups.append([])
            for size in range(1, len(worlds) + 1):
                for group in itertools.combinations(worlds, size):
                    step = tuple(np.sum([changes[world] for world in group], 0))
                    self.groups[-1].append((channels.setdefault(step, len(channels)), group))
        self.steps = np.array(list(channels), np.int64).reshape(len(channels), self.size).T

    def _change(self, reaction: Reaction, world: int) -> np.ndarray:
        change, values = np.zeros(self.size, np.int64), self.settings[world].values
        for name in self.owned[world].keys() & reaction.change:
            step: Any = reaction.change[name]
            if callable(step):
                reads = self.equations.reads(step)
                varies = not {CLOCK, *self.equations.changing}.isdisjoint(reads)
                step = np.nan if varies else self.equations.apply(step, values)
            if step % 1 != 0:
                raise SymscmError(
                    f"Reaction {reaction.name} does not change {name} by a fixed whole number, so "
                    "its molecules cannot be counted. Correct it, or use method='lna'."
                )
            change[self.owned[world][name]] = step
        return change

    @property
    def subject(self) -> str:
        """The species, for a message."""
        return listing(dict.fromkeys(name for rows in self.rows for name in rows), 5)

    @property
    def timed_reactions(self) -> list[str]:
        """The reactions whose propensities read the time."""
        return [r.name for r, _ in self.reactions if CLOCK in self.equations.reads(r.rate)]

    @property
    def timed_outputs(self) -> list[str]:
        """The outputs that do."""
        outputs = self.equations.outputs
        return [name for name, law in outputs.items() if CLOCK in self.equations.reads(law)]

    @property
    def smooth_reactions(self) -> list[str]:
        """The reactions whose propensities do more than switch at set times."""
        return [name for name in self.timed_reactions if name in self.equations.time_varying]

    def world(self, world: int) -> "Chain":
        """The chain of one world alone. Its rows are those of ``owned[world]``, in that order."""
        return Chain(self.equations, [self.settings[world]], [*self.names, *self.owned[world]])

    def under(self, settings: Sequence[Setting]) -> "Chain":
        """The same species under other settings."""
        return Chain(self.equations, settings, self.names, self.copied)

    def at(self, time: float) -> "Chain":
        """The chain with its clock stopped at a time."""
        clock = {CLOCK: np.float64(time)}
        return self.under([replace(each, values=each.values | clock) for each in self.settings])

    def states_of(self, amounts: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """States as (row, state), from each world's amounts by name."""
        rows = [
            values[name] for values, own in zip(amounts, self.owned, strict=True) for name in own
        ]
        if not rows:
            return np.zeros((0, 1), np.int64)
        states = np.reshape(np.broadcast_arrays(*rows), (self.size, -1))
        if (states % 1).any():
            raise SymscmError(
                f"{self.subject} would go on from a fraction of a molecule. Hold whole numbers."
            )
        return states.astype(np.int64)

    def values(self, states: np.ndarray, world: int) -> dict[str, Any]:
        """Every parameter and amount of a world, with an array for each species that varies."""
        amounts = {name: states[row].astype(float) for name, row in self.rows[world].items()}
        return self.settings[world].values | amounts

    def amounts(self, states: np.ndarray, world: int = 0) -> dict[str, np.ndarray]:
        """The species and outputs that are followed, each as (state,)."""
        equations, values, amounts = self.equations, self.values(states, world), {}
        for name in dict.fromkeys([*self.names, *self.rows[world]]):
            law = equations.outputs.get(name)
            value = equations.apply(law, values) if law else values[name]
            amounts[name] = np.broadcast_to(np.asarray(value, float), states.shape[1])
        return amounts

    def rates(self, states: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The rates as (channel, state), and by reaction where it is negative or not finite."""
        values = [self.values(states, world) for world in range(len(self.settings))]
        rates = np.zeros((self.steps.shape[1], states.shape[1]))
        faults: dict[str, np.ndarray] = {}
        for (reaction, worlds), groups in zip(self.reactions, self.groups, strict=True):
            each = {}
            for world in worlds:
                rate = np.asarray(self.propensity(reaction, world, values[world]), float)
                if not 0 <= rate.min(initial=0) <= rate.max(initial=0) < np.inf:
                    sound = (rate >= 0) & (rate < np.inf)
                    wrong = np.broadcast_to(~sound, states.shape[1])
                    faults[reaction.name] = faults.get(reaction.name, False) | wrong
                    rate = np.where(sound, rate, 0)
                each[world] = rate
            for channel, group in groups:
                rates[channel] += _rate_of_group(each, group)
        return rates, faults

    def by_reaction(self, states: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Of a chain of one world: each reaction's rate as (state,), and its step as (row, 1)."""
        values, found = self.values(states, 0), {}
        for (reaction, _), ((channel, _),) in zip(self.reactions, self.groups, strict=True):
            rate = np.broadcast_to(self.propensity(reaction, 0, values), states.shape[1])
            found[reaction.name] = np.nan_to_num(rate, posinf=0).clip(0), self.steps[:, [channel]]
        return found

    def propensity(self, reaction: Reaction, world: int, values: Mapping[str, Any]) -> Any:
        """The law as written, and zero while a reactant is short.

        A molecule that enters a pushed state leaves it at once, or stays out if it could not.
        """
        equations, setting = self.equations, self.settings[world]
        allowed: Any = True
        for name in setting.pushed.intersection(reaction.change):
            if reaction.change[name] < 0:
                values = {**values, name: (values[name] - setting.values[name]) * INSTANT}
            else:
                exits = [r.rate for r in equations.reactions if r.change.get(name) == -1]
                alone = {**values, name: 1.0}
                allowed = sum(equations.apply(law, alone) for law in exits) > 0
        for name, count in reaction.needs.items():
            allowed = allowed & (values[name] >= count)
        rate = equations.apply(reaction.rate, values)
        return rate if allowed is True else np.where(allowed, rate, 0.0)


def _rate_of_group(propensities: Mapping[int, np.ndarray], group: tuple[int, ...]) -> np.ndarray:
    """The rate at which a shared clock fires in the worlds of ``group``, and in no other."""
    rate = propensities[group[0]]
    for world in group[1:]:
        rate = np.minimum(rate, propensities[world])
    alone = rate
    for world in propensities.keys() - group:
        alone = np.minimum(alone, np.maximum(rate - propensities[world], 0))
    return alone
