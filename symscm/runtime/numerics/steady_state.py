"""Follows the rate equations to their equilibrium, or names the reason why there is none."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..errors import NoEquilibriumError, SymscmError, listing
from .kinetics import Flow, Kinetics
from .reduced_system import ReducedSystem
from .roots import growth_rates, newton

MAX_SETTLING_STEPS = 200_000  # work is bounded by steps, so every machine gives the same answer
MAX_SETTLING_SPECIES = 5_000
TRY_A_TIME = "Ask about a given time instead: simulate it, or use method='paths' with time=."


class NegativeAmountError(NoEquilibriumError):
    """The rate equations go below zero, although the molecules cannot."""


class UnstableRestError(NoEquilibriumError):
    """The rate equations rest on an unstable state, which the molecules leave by chance."""


@dataclass(frozen=True)
class SteadyState:
    """Where the rate equations rest, and what is known of the way there."""

    amounts: np.ndarray  # (species,), or (case, species) from ``steady_states``
    peaks: np.ndarray  # the largest amounts on the way
    live: np.ndarray  # whether each reaction fired on the way
    reduced: ReducedSystem  # the directions in which the amounts can fluctuate
    relaxation_rate: float  # the slowest rate at which a deviation dies away
    depends_on_path: bool  # some deviations never do, as in the final size of an epidemic
    settling_time: float
    firings: float = 0.0  # about how many events it takes to get there
    waypoints: np.ndarray | None = None  # some states on the way, as (time, species)


def settle(
    kinetics: Kinetics, start: np.ndarray | None = None, tolerance: float = 1e-7
) -> SteadyState:
    """Integrate over ever longer windows until Newton's method finds a stable root close by.

    Args:
        kinetics: One case, in NumPy.
        start: Where to begin, as (species,); by default the initial state.
        tolerance: The relative error of the path. The root is exact to rounding in any case.

    Raises:
        NoEquilibriumError: With the reason, if the path does not come to a stable rest.
    """
    amounts = np.array(kinetics.start if start is None else start, dtype=float)
    if len(amounts) > MAX_SETTLING_SPECIES:
        raise SymscmError(
            f"Equilibria are limited to {MAX_SETTLING_SPECIES:,} species, and this network has "
            f"{len(amounts):,}. {TRY_A_TIME}"
        )
    flow = kinetics.flow(amounts)
    check_rates(kinetics, flow.rates)
    if not flow.drift.any():
        steady = _accept(kinetics, amounts, amounts, abs(amounts), flow.rates != 0, 0.0)
        return steady or _on_a_border(kinetics)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return _Course(kinetics, amounts, flow, tolerance).to_rest()


def steady_states(
    kinetics: Kinetics, near: SteadyState | None = None
) -> Iterator[tuple[np.ndarray, SteadyState]]:
    """The steady state of every case of a batch.

    A typical case is integrated, and as many others as possible are reached from it by Newton's
    method. That is repeated for the rest.

    Args:
        kinetics: The cases, in NumPy or torch.
        near: The steady state of a similar case, to try before any integration.

    Yields:
        Rows of the flattened batch in which the same species are present, and their steady state,
        with amounts as (row, species). Its rates and times are those of the typical case.
    """
    rows = np.arange(math.prod(kinetics.batch_shape))
    while len(rows):
        cases = kinetics.cases(rows, gradient=False)
        typical = None if near else _most_typical(cases)
        steady = near or settle(cases.cases(typical))
        if typical is not None and len(rows) == 1:
            roots, found = steady.amounts[None], np.ones(1, dtype=bool)
        else:
            roots, found = _continued(cases, steady)
        if typical is not None:
            roots[typical], found[typical] = steady.amounts, True
        if found.any():
            yield rows[found], replace(steady, amounts=roots[found])
        rows, near = rows[~found], None


def steady_state_near(kinetics: Kinetics, near: SteadyState) -> SteadyState:
    """The steady state of one case that lies on the same branch as ``near``, if that goes on."""
    ((_, steady),) = steady_states(kinetics, near)
    return replace(steady, amounts=steady.amounts[0])


def _most_typical(cases: Kinetics) -> int:
    table = np.concatenate([cases.start, cases.fixed], -1)
    distance = abs(table - np.median(table, 0)) / (table.std(0) + 1e-300)
    return int(distance.sum(-1).argmin())


def _continued(cases: Kinetics, steady: SteadyState) -> tuple[np.ndarray, np.ndarray]:
    """Each case's root from a steady state, and whether it is a stable one of the same kind."""
    origin = steady.amounts.reshape(-1, len(cases.species))[0]
    reduced = cases.reduced(steady.live, origin)
    guesses = reduced.with_totals_of(cases.start, origin)
    roots, found = newton(cases, guesses, steady.live, steady.peaks)
    flow = cases.flow(np.where(found[:, None], roots, origin))
    found &= ((roots > 0) == (origin > 0)).all(-1)
    found &= (flow.rates[:, ~steady.live] == 0).all(-1)
    found &= (growth_rates(np.nan_to_num(reduced.jacobian(flow.jacobian))) < 0).all(-1)
    return roots, found


class _Course:
    """The solution of the rate equations, as far as it has been followed."""

    def __init__(self, kinetics: Kinetics, start: np.ndarray, flow: Flow, tolerance: float) -> None:
        from scipy.integrate import LSODA

        self.kinetics, self.live, self.moved = kinetics, flow.rates != 0, start != 0
        self.first_window = 1 / (abs(flow.jacobian).max() or 1)
        self.scale = abs(start).max() or abs(flow.drift).max() * self.first_window or 1
        sizes = np.where(start > 0, np.minimum(start * 1e3, self.scale), self.scale)
        self.floor = 1e-7 * tolerance * sizes
        options = {"rtol": tolerance, "atol": self.floor, "jac": self._jacobian}
        self.solver = LSODA(self._drift, 0, start, np.inf, self.first_window * 1e-6, **options)
        self.ends, self.end_times = [start], [0.0]  # of each window
        self.peaks, self.steps = abs(start), 0

    def _drift(self, time: float, state: np.ndarray) -> np.ndarray:
        now = self.kinetics.flow(state, jacobian=False)
        np.logical_or(self.live, now.rates, out=self.live)
        np.logical_or(self.moved, now.drift, out=self.moved)
        return now.drift

    def _jacobian(self, time: float, state: np.ndarray) -> np.ndarray:
        # Rounding must not seed a species that is absent, and that would then take over.
        return self.kinetics.flow(state).jacobian * np.outer(self.moved, self.moved)

    def to_rest(self) -> SteadyState:
        kinetics, solver, ends = self.kinetics, self.solver, self.ends
        swing, change = np.inf, 0.0
        while solver.status == "running" and self.steps < MAX_SETTLING_STEPS:
            window = self._next_window()
            _check_signs(kinetics, ends[-1], 1e-5 * self.peaks + 1e4 * self.floor)
            swing, reach = _swing(kinetics, window, swing, self.floor), self.peaks + self.floor
            earlier, change = change, (abs(ends[-1] - ends[-2]) / reach).max()
            if change < 0.05:
                root, converged = newton(kinetics, ends[-1], self.live, reach)
                if not converged and change <= min(1e-9, earlier) and len(ends) > 8:
                    root = np.where(ends[-1] > 1e-8 * self.peaks, ends[-1], 0)
                    converged = np.array(True)
                if converged and (steady := self._rest_at(root)):
                    return steady
                if converged and change == 0 and len(ends) > 20:
                    break
            # That late, rounding errors set the step, and going on would tell nothing.
            age = solver.t / self.first_window
            if age >= 1e30 or age > 1e10 and len(window) > 1000 and swing == np.inf:
                break
        raise _unsettled(kinetics, ends, solver.t, self.steps)

    def _next_window(self) -> np.ndarray:
        """The states on the way to three times the present time."""
        solver, path = self.solver, [self.ends[-1]]
        horizon = 3 * solver.t or self.first_window
        while solver.t < horizon and self.steps < MAX_SETTLING_STEPS:
            before, self.steps = solver.t, self.steps + 1
            solver.step()
            bounded = abs(solver.y).max() < 1e40 * self.scale
            if solver.status != "running" or solver.t == before or not bounded:
                solver.status = "failed"
                break
            path.append(solver.y)
        window = np.array(path)
        self.peaks = np.maximum(self.peaks, window.max(0))
        self.ends.append(path[-1])
        self.end_times.append(solver.t)
        return window

    def _rest_at(self, root: np.ndarray) -> SteadyState | None:
        ends, reach = np.array(self.ends), self.peaks + self.floor
        away = (abs(ends[:-1] - root) > 1e-3 * reach).any(-1)
        arrival = self.end_times[np.flatnonzero(away).max(initial=-1) + 1]
        steady = _accept(self.kinetics, ends[-1], root, reach, self.live, arrival)
        if steady is None:
            return None
        totals = abs(self.kinetics.rates(ends)).sum(-1)
        spans = np.diff(np.minimum(self.end_times, arrival))
        firings = float(np.maximum(totals[1:], totals[:-1]) @ spans)
        return replace(steady, firings=firings, waypoints=ends)


def check_rates(kinetics: Kinetics, rates: np.ndarray) -> None:
    for at in np.flatnonzero(~np.isfinite(rates)):
        raise SymscmError(
            f"The rate of reaction {kinetics.parts.reactions[at].name} is {rates[at]}. "
            "Correct its law, or the amounts and parameters that it reads."
        )


def _accept(
    kinetics: Kinetics,
    amounts: np.ndarray,
    root: np.ndarray,
    peaks: np.ndarray,
    live: np.ndarray,
    time: float,
) -> SteadyState | None:
    """The root, if the path is at it and it is stable."""
    if (abs(root - amounts) > 1e-3 * root + 1e-5 * peaks).any():
        return None
    reduced = kinetics.reduced(live, root)
    matrix = reduced.jacobian(kinetics.flow(root).jacobian)
    growth = growth_rates(matrix)
    if (growth > 0).any():
        return None
    alive = root[reduced.independent] > 0
    among_living = growth if alive.all() else growth_rates(matrix[np.ix_(alive, alive)])
    slowest, neutral = -growth[growth < 0].max(initial=-np.inf), bool((among_living == 0).any())
    return SteadyState(root, peaks, live.copy(), reduced.only(alive), slowest, neutral, time)


def _check_signs(kinetics: Kinetics, amounts: np.ndarray, slack: np.ndarray) -> None:
    for at in np.flatnonzero(amounts < -slack):
        raise NegativeAmountError(
            f"The rate equations take {kinetics.species[at]} below zero, because a reaction goes "
            "on using it up. Give that reaction a law that falls to zero with its reactant."
        )


def _swing(kinetics: Kinetics, window: np.ndarray, earlier: float, floor: np.ndarray) -> float:
    """The size of the oscillation in a window. One that no longer shrinks is refused."""
    low, high = window.min(0), window.max(0)
    above = window > (low + high) / 2
    crossings = (above[1:] != above[:-1]).sum(0)
    swinging = (crossings >= 8) & (high - low > 1e-3 * high + 1e4 * floor)
    if not swinging.any():
        return np.inf
    swing = float(((high - low) / (high + floor))[swinging].sum())
    if swing > 0.98 * earlier and crossings[swinging].max() >= 24:
        names = listing(np.array(kinetics.species)[swinging], 5)
        raise NoEquilibriumError(f"There is no equilibrium: {names} oscillate. {TRY_A_TIME}")
    return swing


def _on_a_border(kinetics: Kinetics) -> SteadyState:
    raise UnstableRestError(
        f"{listing(kinetics.species, 5)} come to rest on an unstable state, such as the border "
        "between several stable states, and chance decides what follows. Start them off the "
        f"border with Initial. {TRY_A_TIME}"
    )


def _unsettled(kinetics: Kinetics, ends: list[np.ndarray], time: float, steps: int) -> SymscmError:
    recent = np.array(ends[-4:])
    rising = (np.diff(recent, axis=0) > 0).all(0) & (recent[-1] > 1.2 * recent[0])
    rising |= recent[-1] > 1e6 * np.max(ends[:-1], axis=0, initial=0).max()
    if rising.any():
        names = listing(np.array(kinetics.species)[rising], 5)
        return NoEquilibriumError(
            f"There is no equilibrium: {names} grows without bound. {TRY_A_TIME}"
        )
    if np.allclose(recent[-1], recent[0], rtol=1e-6, atol=0):
        _on_a_border(kinetics)
    return NoEquilibriumError(
        f"No equilibrium was found: the rate equations had not settled by time {time:.3g}, after "
        f"{steps:,} steps. {TRY_A_TIME}"
    )
