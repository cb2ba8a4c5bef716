"""Which likelihood holds for a readout, at given rates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symscm.inference.cells.exact import SAME_VALUE, ExactLaw, ExactSnapshots
from symscm.inference.cells.gaussian import MOMENTS, GaussianSnapshots, amounts_at
from symscm.inference.cells.readout import Readout, Snapshots
from symscm.runtime.errors import SymscmError, listing
from symscm.runtime.methods.lna.accuracy import gaussian_fitness
from symscm.runtime.numerics.fates import doubtful_fate
from symscm.runtime.numerics.master import (
    WORK_PER_SECOND,
    Chain,
    TooManyStatesError,
    estimated_states,
)
from symscm.runtime.numerics.master.resolvent import factorising_work
from symscm.runtime.simulator import Simulator

# A thousand cells resolve a Kolmogorov distance of about 0.03.
LARGEST_GAUSSIAN_ERROR = 0.025
TOLERATED_VARIANCE_ERRORS = (0.05, 0.15)  # with many cells, and with few
# Up to this error, the approximation still tells how the moments change with the rates.
CORRECTABLE_VARIANCE_ERROR = 0.35
RUNS_PER_CELL, FEWEST_RUNS = 20, 10_000  # they then add a twentieth to each sampling variance
MOST_EVENTS = 3e9
CLEAR_OF_ZERO = 3.0  # standard deviations, for a reactant whose shortage the rate law misses
PROBES = 256  # pairs of opposite states
# Nominal seconds for one solve of the master equation. A fit with its intervals takes hundreds.
TRIVIAL, QUICK, SLOW = 0.004, 0.1, 1.0
READING_WORK = 0.3  # for each distinct reading and state


@dataclass(frozen=True, eq=False)
class Candidates:
    """The likelihoods of some readings. Each method gives one if it holds at ``point``, or None."""

    readout: Readout
    rows: np.ndarray
    readings: np.ndarray
    point: np.ndarray

    def gaussian(self) -> Snapshots | None:
        if self.moment_fault or self._shape_fault:
            return None
        return self._approximation

    def moments(self) -> Snapshots | None:
        """The Gaussian likelihood still finds the rates where only its two moments are right."""
        if self.moment_fault or self._fractional_columns:
            return None
        return replace(self._approximation, method=MOMENTS)

    def simulated_moments(self) -> Snapshots | None:
        """The same, where those moments are somewhat off, and exact runs can correct them."""
        readout, world = self.readout, self.readout.world(self.point).counted
        if self._regime_fault or self._fractional_columns or world.uncountable:
            return None
        runs = max(RUNS_PER_CELL * len(self.rows), FEWEST_RUNS)
        if (
            max(self._variance_errors.values()) > CORRECTABLE_VARIANCE_ERROR
            or runs * world.events_until(world.burn_in) > MOST_EVENTS
        ):
            return None
        # The seed is fixed, so that the same data give the same fit.
        paths, _ = Simulator(world.equations).advance(
            [world.setting], [world.burn_in], runs, 0, species=readout.species
        )
        amounts = amounts_at(readout, readout.setting(self.point), paths[:, 0, 0].astype(float))
        readable = (amounts[:, readout.is_logarithmic] > 0).all(-1)
        simulated = readout.noiseless(amounts[readable], self.point)
        law = self._approximation.law.corrected(self.point, simulated)
        return replace(self._approximation, law=law, method=MOMENTS)

    def trivially_exact(self) -> Snapshots | None:
        return self._exact(TRIVIAL)

    def quickly_exact(self) -> Snapshots | None:
        return self._exact(QUICK)

    def slowly_exact(self) -> Snapshots | None:
        return self._exact(SLOW)

    def _exact(self, seconds: float) -> Snapshots | None:
        most_work = seconds * WORK_PER_SECOND
        if self._exact_fault or self._estimated_work > most_work:
            return None
        try:
            law = ExactLaw(self.readout, self.point, most_work)
        except TooManyStatesError:
            return None
        return ExactSnapshots(law, self.rows, self.readings)

    @cached_property
    def _estimated_work(self) -> float:
        """Of one solve, and of laying the readings over the states; 0 where that is not known."""
        readout = self.readout
        chain = Chain(readout.equations, [readout.setting(self.point)], readout.names)
        states = estimated_states(chain)
        if np.isnan(states):
            return 0.0
        linear = readout.world(self.point).linear
        widest = 15 * linear.sd.max(initial=0) + 1
        readings = len(self.rows) if readout.is_noisy.any() else 0
        return factorising_work(states, max(states / widest, 1)) + READING_WORK * readings * states

    @cached_property
    def _fractional_columns(self) -> list[str]:
        """Those that should be counts, and are not whole."""
        found = []
        for values, (column, each) in zip(
            self.readings.T, self.readout.measurements.items(), strict=True
        ):
            if each.noise == 0 and each.scale and each.of in self.readout.species:
                counts = (np.exp(values) if each.log else values) / each.scale
                if (abs(counts - np.rint(counts)) > SAME_VALUE * counts).any():
                    found.append(column)
        return found

    @cached_property
    def _exact_fault(self) -> str:
        """Why the master equation cannot serve, whatever its size; empty if it can."""
        readout, equations = self.readout, self.readout.equations
        if self._fractional_columns:
            return f"column {self._fractional_columns[0]} is not in whole molecules"
        if readout.world(self.point).uncountable or set(readout.species) & set(
            equations.continuous
        ):
            return "the network's amounts are not whole molecules"
        fitted = set(readout.unknowns.names)
        for name, law in equations.values.items():
            if callable(law) and not fitted.isdisjoint(equations.reads(law)):
                fitted.add(name)
        if moved := fitted.intersection(readout.species):
            return f"a free parameter sets the initial amount of {listing(sorted(moved), 3)}"
        for column, each in readout.measurements.items():
            read = (
                equations.reads(equations.outputs[each.of]) if each.of in equations.outputs else []
            )
            if each.noise == 0 and (each.scale is None or not fitted.isdisjoint(read)):
                return f"column {column} has no noise, but depends on an unknown"
        return ""

    @cached_property
    def _approximation(self) -> GaussianSnapshots:
        return GaussianSnapshots.at(self.readout, self.rows, self.readings, self.point)

    @cached_property
    def _shape_fault(self) -> str:
        fitness = gaussian_fitness(self.readout.world(self.point))
        return "the counts are skewed" if fitness.error > LARGEST_GAUSSIAN_ERROR else ""

    @cached_property
    def _probes(self) -> np.ndarray:
        """Typical deviations from the steady state, as (probe, species)."""
        axes = self.readout.world(self.point).linear.axes
        scores = np.random.default_rng(0).standard_normal((PROBES, len(axes)))
        return np.concatenate([scores, -scores]) @ axes

    @cached_property
    def _regime_fault(self) -> str:
        """Why cells do not simply fluctuate around one steady state; empty if they do."""
        world = self.readout.world(self.point)
        if not world.settles:
            return "the rate equations have no stable equilibrium"
        if world.steady.depends_on_path:
            return "where the network comes to rest depends on the path taken"
        linear, kinetics = world.linear, world.kinetics
        if cause := doubtful_fate(linear, world.other_states):
            return cause
        names = np.array(kinetics.species)
        needed = [name for reaction in kinetics.parts.reactions for name in reaction.needs]
        short = np.isin(names, needed) & (linear.root < CLEAR_OF_ZERO * linear.sd)
        if short.any():
            return f"{listing(names[short], 3)} may run out"
        with np.errstate(all="ignore"):
            far_rates = kinetics.rates((linear.root + 2 * self._probes).clip(0))
        if (far_rates[:, linear.flow.rates == 0] > 0).any():
            return "a reaction fires only in rare fluctuations"
        return ""

    @cached_property
    def _variance_errors(self) -> dict[str, float]:
        """About how far off the variance of each species and column is, relatively."""
        readout, probes = self.readout, self._probes
        linear, setting = readout.world(self.point).linear, readout.setting(self.point)
        mean, gradient = linear.linearised(lambda states: amounts_at(readout, setting, states))
        straight = probes[:, linear.independent] @ gradient.T
        with np.errstate(all="ignore"):
            drift = linear.kinetics.flow(linear.root + probes, jacobian=False).drift
            left_out = linear.response(drift - probes @ linear.flow.jacobian.T)
            of_species = _relative_change(probes, left_out, linear.root)
            left_out = amounts_at(readout, setting, linear.mean + probes) - straight
            of_columns = _relative_change(straight, left_out, mean)
            of_columns += np.where(readout.is_logarithmic, straight.var(0) / mean**2 / 2, 0)
        names = [*readout.species, *(f"column {column}" for column in readout.measurements)]
        errors = np.nan_to_num(np.append(of_species, of_columns), nan=np.inf)
        return dict(zip(names, errors.tolist(), strict=True))

    @cached_property
    def moment_fault(self) -> str:
        """Why the linear noise approximation's mean or covariance is off; empty if neither is."""
        if self._regime_fault:
            return self._regime_fault
        errors = self._variance_errors
        worst = max(errors, key=errors.__getitem__)
        # An error within the sample variance's own standard error cannot show.
        tolerated = np.clip((2 / max(len(self.rows), 1)) ** 0.5, *TOLERATED_VARIANCE_ERRORS)
        return (
            f"the fluctuations of {worst} are far from linear" if errors[worst] > tolerated else ""
        )

    def refusal(self) -> SymscmError:
        _ = self.readout.world(self.point).steady  # if there is none, that is the cause to name
        gaussian_fault = self.moment_fault or self._shape_fault
        exact_fault = self._exact_fault or "the master equation has too many states"
        return SymscmError(
            f"No likelihood holds for {listing(self.readout.measurements, 5)} at the rates that fit "
            f"best: not the Gaussian one, because {gaussian_fault}, and not the exact one, because "
            f"{exact_fault}. Fit fewer columns, from the top of the network down; describe what is "
            "not a count with a Measurement; or, if the amounts are in another unit, load the "
            "network with molecules_per_unit."
        )


def _relative_change(linear: np.ndarray, left_out: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The relative change of each variance if what is left out were added; both are (probe, name)."""
    rest = left_out - left_out.mean(0)
    change = 2 * abs((linear * rest).mean(0)) + rest.var(0)
    return change / (linear.var(0) + (SAME_VALUE * mean) ** 2 + np.finfo(float).tiny)


Preference = Sequence[Callable[[Candidates], Snapshots | None]]

GAUSSIAN_FIRST: Preference = (
    Candidates.gaussian,
    Candidates.quickly_exact,
    Candidates.moments,
    Candidates.simulated_moments,
    Candidates.slowly_exact,
)
BEST: Preference = (Candidates.trivially_exact, *GAUSSIAN_FIRST)
# Networks can be compared only under the same likelihood, which one of these should give.
FOR_COMPARISON: Sequence[Preference] = (
    GAUSSIAN_FIRST,
    (
        Candidates.gaussian,
        Candidates.moments,
        Candidates.simulated_moments,
        Candidates.slowly_exact,
    ),
    (Candidates.slowly_exact, Candidates.gaussian, Candidates.moments),
)


def chosen(candidates: Candidates, preference: Preference) -> Snapshots:
    """The first likelihood that holds."""
    for candidate in preference:
        if (term := candidate(candidates)) is not None:
            return term
    raise candidates.refusal()
