"""A network under one intervention: its equilibrium, checked, and what that says about methods."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx
import numpy as np

from symscm.network import Network
from symscm.queries.modules import check_network, equations_of
from symscm.runtime.equations import Equations
from symscm.runtime.errors import NoEquilibriumError, SymscmError, listing
from symscm.runtime.interventions import Do, by_names, resolve, solve_targets, value_of, with_value
from symscm.runtime.numerics.equilibrium import named_amounts, whole_kinetics
from symscm.runtime.numerics.kinetics import Kinetics
from symscm.runtime.numerics.lattice import Lattice
from symscm.runtime.numerics.linear_noise import Linear, matrix_root
from symscm.runtime.numerics.stable_states import MOST_SEARCHED_SPECIES, other_stable_states
from symscm.runtime.numerics.steady_state import Steady, settle
from symscm.runtime.progress import waiting
from symscm.runtime.setting import Setting
from symscm.runtime.whole_molecules import in_counts

FEW_MOLECULES = 2.5  # a mean this few standard deviations from zero is not Gaussian
STRONG_CURVATURE = 0.3  # nor is one that fluctuations shift by this many


@dataclass(frozen=True, eq=False)
class World:
    """Everything is worked out on first use, and kept."""

    network: Network
    do: dict[str, Any]  # with no Target left

    @cached_property
    def equations(self) -> Equations:
        return equations_of(self.network)

    @cached_property
    def setting(self) -> Setting:
        """As written, with no rounding."""
        return resolve(self.equations, self.do)

    @cached_property
    def uncountable(self) -> str:
        """Why molecules cannot be followed one by one; empty if they can."""
        try:
            in_counts(self.equations, self.setting)
        except SymscmError as error:
            return str(error)
        for reaction in self.equations.reactions:
            if any(step % 1 for step in reaction.change.values()):
                return f"Reaction {reaction.name} changes an amount by a fraction of a molecule."
        return ""

    @cached_property
    def counted(self) -> World:
        """The same world in whole molecules, where its amounts were converted from a unit."""
        if self.uncountable or self.network.molecules_per_unit == 1:
            return self
        rounded = World(self.network, self.do)
        vars(rounded).update(setting=in_counts(self.equations, self.setting), counted=rounded)
        return rounded

    @cached_property
    def kinetics(self) -> Kinetics:
        return whole_kinetics(self.equations, self.setting)

    @cached_property
    def steady(self) -> Steady:
        with waiting("Finding the equilibrium"):
            return settle(self.kinetics)

    @cached_property
    def amounts(self) -> dict[str, float]:
        """Every species and output at equilibrium."""
        named = named_amounts(self.equations, self.setting, self.steady.amounts)
        return {name: float(amount) for name, amount in named.items()}

    @cached_property
    def linear(self) -> Linear:
        if self.steady.relaxation == 0:
            raise NoEquilibriumError(
                f"Where {self.network.name} comes to rest depends on the path taken, so it has no "
                "equilibrium law. Use method='paths'."
            )
        return Linear(self.kinetics, self.steady)

    @cached_property
    def lattice(self) -> Lattice:
        kinetics = Kinetics(self.equations, self.setting)
        typical = self.steady.amounts if self.settles else kinetics.start
        return Lattice(kinetics, typical, not self.uncountable)

    @cached_property
    def settles(self) -> bool:
        try:
            return self.steady is not None
        except NoEquilibriumError:
            return False

    @cached_property
    def other_states(self) -> list[np.ndarray]:
        """Further stable states, as far as a search finds them."""
        if self.steady.relaxation == 0 or _has_one_state(self.network) or self._too_large_to_search:
            return []
        return other_stable_states(self.kinetics, self.steady)

    @property
    def _too_large_to_search(self) -> bool:
        large = len(self.kinetics.species) > MOST_SEARCHED_SPECIES
        return large and not _has_one_state(self.network)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        if self.steady.relaxation == 0:
            return (
                "Where the network comes to rest depends on the path taken; "
                "this is the end of the deterministic path.",
            )
        if self._too_large_to_search:
            return (
                "The network is too large to search for other stable states; "
                "this is the one that its initial state leads to.",
            )
        if not self.other_states:
            return ()
        states = np.array([self.steady.amounts, *self.other_states])
        telling = (np.ptp(states, axis=0) / (states.max(0) + self.steady.peaks)).argmax()
        levels = listing(f"{level:.4g}" for level in states[:, telling])
        return (
            f"There are several stable states, with {self.kinetics.species[telling]} at {levels}. "
            "The first is used, because the initial state leads to it.",
        )

    @cached_property
    def not_gaussian(self) -> str:
        """Why the linear noise approximation is poor here; empty if it is good."""
        if self.steady.relaxation == 0:
            return "where the network comes to rest depends on the path taken"
        if self.other_states:
            return "there are several stable states"
        linear, names = self.linear, np.array(self.kinetics.species)
        scarce = linear.amounts < FEW_MOLECULES * linear.sd
        if scarce.any():
            return f"there are very few molecules of {listing(names[scarce], 3)}"
        bent = abs(linear.mean_shift) > STRONG_CURVATURE * linear.sd + 1e-9 * linear.amounts
        return f"fluctuations shift the mean of {listing(names[bent], 3)}" if bent.any() else ""

    @cached_property
    def turns_negative(self) -> str:
        """Names a one-way law that is negative within the usual fluctuations; empty if none is."""
        linear = self.linear
        axes = 3 * (linear.link @ matrix_root(linear.covariance)).T
        states = np.concatenate([linear.amounts + axes, linear.amounts - axes, [linear.amounts]])
        whole = self.lattice.nearest(states.T[:, None].copy())[:, 0].T
        for at in np.flatnonzero((self.kinetics.rates(whole) < 0).any(0)):
            return (
                f"The rate of reaction {self.kinetics.parts.reactions[at].name} can be negative, "
                "so its noise is understated. Mark it reversible, or write each direction as a "
                "reaction."
            )
        return ""

    @cached_property
    def burn_in(self) -> float:
        """A time by which runs have forgotten their initial state."""
        steady = self.steady
        if steady.relaxation == 0:
            return 10 * steady.settling_time
        lifetimes = 5 + math.log1p(1e-3 * steady.peaks.max(initial=0))
        return steady.settling_time + lifetimes / steady.relaxation

    def events_until(self, time: float) -> float:
        """About how many events one run takes."""
        steady = self.steady
        resting = abs(self.kinetics.flow(steady.amounts).rates).sum()
        return float(steady.firings + resting * max(time - steady.settling_time, 0))


def world_of(network: Network, do: Do | None = None) -> World:
    actions = []
    for name, action in by_names(do).items():
        value = value_of(action)
        try:
            number = float(math.nan if isinstance(value, str) else value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise SymscmError(f"do makes {name} {value!r}. It must be one finite number.")
        actions.append((name, with_value(action, number)))
    check_network(network)
    return _world(network, tuple(actions))


@functools.lru_cache(maxsize=64)
def _world(network: Network, actions: tuple[tuple[str, Any], ...]) -> World:
    world = World(network, solve_targets(equations_of(network), dict(actions)))
    _ = world.setting  # a bad `do` is refused before any other work
    return world


@functools.lru_cache(maxsize=64)
def _has_one_state(network: Network) -> bool:
    """First-order pools with no loop between them have a single equilibrium."""
    owner = {species: pool.name for pool in network.pools for species in pool.species}
    edges = [
        (owner[parent], pool.name)
        for pool in network.pools
        for parent in pool.parents
        if parent in owner
    ]
    linear = all(pool.transitions is not None for pool in network.pools)
    return linear and networkx.is_directed_acyclic_graph(networkx.DiGraph(edges))
