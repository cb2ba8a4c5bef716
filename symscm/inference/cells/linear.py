"""The linear noise approximation of each kind of cell, at equilibrium and in time.

Means have their second-order correction, which at a hundred molecules is as large as the standard
error of a thousand cells.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from symscm.inference.cells.course import Course, as_lanes, at_points
from symscm.inference.cells.quadrature import Rule, average_cell
from symscm.inference.cells.readout import AT_REST, Phase, Readout
from symscm.inference.means.duals import Dual, Parameters
from symscm.inference.means.paths import Paths, Period, State
from symscm.inference.means.treatments import Treated
from symscm.runtime.equations import CLOCK, Equations
from symscm.runtime.errors import NoEquilibriumError, SymscmError
from symscm.runtime.expressions import Formula
from symscm.runtime.interventions import Actions, entered, resolve
from symscm.runtime.numerics.kinetics import Kinetics
from symscm.runtime.numerics.linear_course import Step, over_step, step_ends
from symscm.runtime.numerics.linear_noise import linear_noise
from symscm.runtime.numerics.second_order import extra_drifts
from symscm.runtime.numerics.steady_state import SteadyState
from symscm.runtime.setting import Setting

# Among these shares of an interval, the ends of the steps are chosen. Things change fastest at first.
FINE_GRID = np.union1d(np.linspace(0, 1, 33), 0.7 ** np.arange(10, 20))
# A fast species has the variance of the middle of the last step, so that step is halved a few times.
LAST_HALVINGS = 2
SCARCE = 1e-2  # of its peak; changes of a smaller amount or rate need no steps of their own
MOST_ENTRIES = 30_000  # of the matrices of the steps that are taken together, to fit the cache
NUDGE = 1e-4  # relative, of an amount, to see where an action moves it


class Linearised(NamedTuple):
    """What the columns read at one time. Each array begins with (lane or point, kind of cell)."""

    mean: np.ndarray  # (..., column)
    gradient: np.ndarray  # by the state, as (..., column, state)
    covariance: np.ndarray  # (..., state, state)
    onward: np.ndarray  # from the state's deviation at the time before to that at this time

    def at(self, weights: np.ndarray) -> Linearised:
        return Linearised(*(at_points(lanes, weights) for lanes in self))


class RestingNoise(Course[Linearised]):
    """At equilibrium. Each steady state is found from the one before, and the first from ``near``."""

    def __init__(self, readout: Readout, rule: Rule, near: SteadyState | None = None) -> None:
        super().__init__(readout, np.array([np.inf]), rule)
        self._steady = near

    def moments(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What the columns read at the root and on average, and its covariance, by cell of the batch."""
        readout, count = self.readout, len(points) * len(self.rule.weights)
        setting, size = readout.setting(points, self.rule.scores), len(readout.names)
        values = {name: np.broadcast_to(x, count) for name, x in setting.values.items()}
        kinetics = Kinetics(readout.equations, replace(setting, values=values), readout.species)
        root, mean = np.empty((2, count, size))
        covariance = np.empty((count, size, size))
        groups = list(linear_noise(kinetics, self._steady))
        if len(groups) > 1 and not readout.factors:
            raise NoEquilibriumError("The equilibrium jumps at these rates. Start from others.")
        for rows, linear in groups:
            own = {name: x[rows] for name, x in values.items()}
            root[rows] = readout.amounts(own, linear.root)
            mean[rows], gradient = linear.linearised(functools.partial(readout.amounts, own))
            covariance[rows] = gradient @ linear.covariance @ gradient.mT
            if rows[0] == 0:
                self._steady = linear.steady
        return root, mean, covariance

    def _solve(self, near: np.ndarray) -> Sequence[Linearised]:
        _, mean, covariance = self.moments(near)
        identity = np.broadcast_to(np.eye(mean.shape[-1]), covariance.shape)
        return [_in_lanes(Linearised(mean, identity, covariance, identity), len(near))]


class NoiselessCourse(Course[Linearised]):
    """Each kind of cell follows its rate equations."""

    def __init__(self, readout: Readout, times: np.ndarray, rule: Rule) -> None:
        super().__init__(readout, times, rule)
        self._resting = _resting(readout, rule)

    def _solve(self, near: np.ndarray) -> Sequence[Linearised]:
        readout, equations = self.readout, self.readout.equations
        laws = [equations.outputs[name] for name in readout.names if name in equations.outputs]
        read = {*readout.names, *(name for law in laws for name in equations.reads(law))}
        names = [name for name in equations.values if name in read or name in readout.species]
        rest = self._resting.moments(near)[0] if self._resting else None
        paths = _paths(readout, near, self.rule, self.times, names, rest)
        values = {CLOCK: self.times, **dict(zip(names, np.moveaxis(paths, -1, 0), strict=True))}
        amounts = readout.amounts(values, paths[..., list(map(names.index, readout.species))])
        lanes = as_lanes(amounts.reshape(len(near), -1, *amounts.shape[1:]))
        none = np.zeros((*lanes.shape[:2], 0, 0))
        flat = np.zeros((*lanes.shape[:2], len(readout.names), 0))
        return [Linearised(mean, flat, none, none) for mean in np.moveaxis(lanes, 2, 0)]


class _Spread(NamedTuple):
    """How the cells of a batch lie around their paths."""

    shift: np.ndarray  # (cell, species)
    covariance: np.ndarray
    onward: np.ndarray  # from the deviation at the last reading

    def after(self, step: Step) -> _Spread:
        propagator, noise = step.propagator[:, 0], step.noise[:, 0, 0]
        return _Spread(
            (propagator @ self.shift[..., None])[..., 0],
            propagator @ self.covariance @ propagator.mT + noise,
            propagator @ self.onward,
        )


class Waypoint(NamedTuple):
    """A batch at a reading; or after a step, with the states and the rates of its middle."""

    is_reading: bool
    values: dict[str, Any]
    state: np.ndarray  # (cell, species)
    spread: _Spread
    firings: Any = 0.0  # in the step, as (cell, reaction)


class LinearCourse(Course[Linearised]):
    """In time, on steps that stay the same, so that it is smooth in the rates.

    Args:
        readout, times, rule: As for any course.
        grid: The ends of the steps, from ``steps_for``.
        is_wary: Whether the means move by a bound on what thresholds and kinks may do, too.
    """

    def __init__(
        self,
        readout: Readout,
        times: np.ndarray,
        rule: Rule,
        grid: np.ndarray,
        is_wary: bool = False,
    ) -> None:
        super().__init__(readout, times, rule)
        self._grid, self._is_wary, self._resting = grid, is_wary, _resting(readout, rule)

    def _solve(self, near: np.ndarray) -> Sequence[Linearised]:
        readings = (each for each in self.waypoints(near) if each.is_reading)
        return [_in_lanes(self.read(each), len(near)) for each in readings]

    def waypoints(self, near: np.ndarray) -> Iterator[Waypoint]:
        """Of the batch of these points, which are as for ``_solve``."""
        readout, grid, size = self.readout, self._grid, len(self.readout.species)
        middles = (grid[1:] + grid[:-1]) / 2
        times = np.union1d(middles, np.append(self.times, 0.0))
        rest = self._resting.moments(near) if self._resting else None
        paths = _paths(readout, near, self.rule, times, readout.species, rest[0] if rest else None)
        states = dict(zip(times.tolist(), paths.swapaxes(0, 1), strict=True))
        identity = np.broadcast_to(np.eye(size), (len(paths), size, size))
        spread, state = _Spread(0 * states[0], 0 * identity, identity), states[0]
        phases = readout.phases(near, self.rule.scores, self.times[-1])
        setting = resolve(readout.equations, phases[0].history[0])
        for phase in phases:
            if phase is not phases[0]:
                setting, jump = _entering(readout, setting, state, phase)
                spread = spread.after(jump)
            if rest and phase.begin == AT_REST:
                state, mean, covariance = rest
                spread = _Spread(mean - state, covariance, identity)
            own = np.flatnonzero((phase.begin <= grid) & (grid < phase.end))
            steps = self._steps(setting, states, own[own < len(middles)], spread)
            for at in own:
                if grid[at] in self.times:
                    values = setting.values | {CLOCK: grid[at]}
                    yield Waypoint(True, values, states[grid[at]], spread)
                    spread = spread._replace(onward=identity)
                if at < len(middles):
                    propagator, covariance, push, firings = next(steps)
                    state = states[middles[at]]
                    shift = (propagator @ spread.shift[..., None] + push)[..., 0]
                    spread = _Spread(shift, covariance, propagator @ spread.onward)
                    yield Waypoint(False, setting.values, state, spread, firings)

    def _steps(
        self,
        setting: Setting,
        states: Mapping[float, np.ndarray],
        steps: np.ndarray,
        first: _Spread,
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For each of these steps of one phase, by cell of the batch.

        Yields:
            Its propagator, the covariance at its end, what it adds to the shift, and its firings.
        """
        readout, covariance = self.readout, first.covariance
        for chunk in np.array_split(steps, 1 + len(steps) * covariance.size // MOST_ENTRIES):
            if not len(chunk):
                continue
            begins, ends = self._grid[chunk, None], self._grid[chunk + 1, None]
            middles, lengths = (ends + begins) / 2, ends - begins
            state = np.array([states[time] for time in middles[:, 0].tolist()])
            clocked = replace(setting, values=setting.values | {CLOCK: middles})
            kinetics = Kinetics(readout.equations, clocked, readout.species)
            flow = kinetics.flow(state)
            diffusion = kinetics.diffusion(flow)
            if not np.isfinite(diffusion).all():
                raise SymscmError(
                    "A rate is not finite on the cells' path. Start from other rates."
                )
            step, response = over_step(
                flow.jacobian[:, :, None], diffusion[:, :, None, None], lengths
            )
            propagators, covariances = step.propagator[:, :, 0], [covariance]
            for propagator, noise in zip(propagators, step.noise[:, :, 0, 0], strict=True):
                covariance = propagator @ covariance @ propagator.mT + noise
                covariances.append(covariance)
            drift, beyond = extra_drifts(
                kinetics, state, np.add(covariances[1:], covariances[:-1]) / 2
            )
            pushes = response[:, :, 0] @ (drift + beyond if self._is_wary else drift)[..., None]
            firings = abs(flow.rates) * kinetics.parts.noisy * lengths[..., None]
            yield from zip(propagators, covariances[1:], pushes, firings, strict=True)

    def read(self, reading: Waypoint) -> Linearised:
        """By cell of the batch."""
        readout, equations, spread = self.readout, self.readout.equations, reading.spread
        state, species = reading.state + spread.shift, readout.species
        known = reading.values | dict(zip(species, state.T, strict=True))
        mean = readout.amounts(reading.values, state)
        gradient = np.zeros((*mean.shape, len(species)))
        for column, name in enumerate(readout.names):
            if name in species:
                gradient[:, column, species.index(name)] = 1
            elif name in equations.outputs:
                law = equations.formula(equations.outputs[name])
                mean[:, column] += _curvature(equations, law, known, species, spread.covariance)
                for at, slope in enumerate(map(law.derivative, species)):
                    gradient[:, column, at] = _finite(equations.apply(slope, known))
        return Linearised(mean, gradient, spread.covariance, spread.onward)


def _curvature(
    equations: Equations,
    law: Formula,
    values: Mapping[str, Any],
    species: Sequence[str],
    covariance: np.ndarray,
) -> np.ndarray:
    """Half the sum of a law's second derivatives times the covariances, as (cell,)."""
    total = np.zeros(len(covariance))
    for first in filter(species.__contains__, law.names):
        slope = law.derivative(first)
        for second in filter(species.__contains__, slope.names):
            bend = _finite(equations.apply(slope.derivative(second), values))
            total += bend * covariance[:, species.index(first), species.index(second)] / 2
    return total


def _finite(values: Any) -> Any:
    """A power's derivative may be infinite at an amount of 0, which does not fluctuate."""
    return np.where(np.isfinite(values), values, 0.0)


def _entering(
    readout: Readout, setting: Setting, state: np.ndarray, phase: Phase
) -> tuple[Setting, Step]:
    """The setting of a phase, and what its holds and knock-downs do to deviations from ``state``."""
    equations, species = readout.equations, readout.species

    def begun(amounts: np.ndarray) -> Setting:
        values = setting.values | dict(zip(species, amounts.T, strict=True))
        return entered(equations, replace(setting, values=values), phase.history)

    def moved(amounts: np.ndarray) -> np.ndarray:
        values = begun(amounts).values
        return np.column_stack([np.broadcast_to(values[name], len(state)) for name in species])

    state = state.clip(0, where=~np.isin(species, equations.continuous), out=state.copy())
    jump = np.tile(np.eye(len(species)), (len(state), 1, 1))
    if any(not actions.keys().isdisjoint(equations.changing) for actions in phase.history[-2:]):
        # Whole amounts are shared out in whole molecules, which would hide the slope.
        nudges = NUDGE * (abs(state) + np.pi)
        base = moved(state + nudges)
        for at, direction in enumerate(jump[0].copy()):
            jump[:, :, at] = (moved(state + nudges * (1 + direction)) - base) / nudges[:, [at]]
    return begun(state), Step(jump[:, None], np.zeros((1, 1, 1, 1, 1)))


def _in_lanes(batch: Linearised, points: int) -> Linearised:
    return Linearised(*(as_lanes(x.reshape(points, -1, *x.shape[1:])) for x in batch))


@dataclass(frozen=True)
class _Rested:
    """The first period of cells that have come to rest under an earlier one, at known amounts."""

    earlier: Treated
    period: Treated
    amounts: Mapping[str, np.ndarray]  # as (lane, kind of cell)

    time = 0.0
    precedes_events = False

    @property
    def equations(self) -> Equations:
        return self.period.equations

    def begun(self, parameters: Parameters, before: State | None) -> State:
        state, names = self.earlier.begun(parameters, None), list(self.period.equations.values)
        values = Dual(state.values.value.copy(), state.values.tangent.copy())
        for name, lanes in self.amounts.items():
            at = names.index(name)
            values.value[:, at], values.tangent[:, at] = lanes[0], lanes[1:].T
        return self.period.begun(parameters, state._replace(values=values))


def _paths(
    readout: Readout,
    near: np.ndarray,
    rule: Rule,
    times: np.ndarray,
    names: Sequence[str],
    rest: np.ndarray | None,
) -> np.ndarray:
    """The solution of the rate equations for a batch, as (cell, time, name).

    It is solved at the first point, with exact derivatives that lead to the others. After a
    pre-equilibration it begins at ``rest``, which is by (cell, species).
    """
    equations, kinetic = readout.equations, readout.kinetic
    coordinates = [readout.unknowns.names[at] for at in kinetic]

    def own(trials: Mapping[str, np.ndarray]) -> Actions:
        count = max(map(len, trials.values()), default=1)
        points = np.tile(near[0], (count, 1))
        for at, name in zip(kinetic, coordinates, strict=True):
            points[:, at] = trials[name][:, 0]
        values = readout.own_values(points, rule.scores)
        return {name: np.reshape(value, (count, -1)) for name, value in values.items()}

    plan = readout.plan(near[0], times[-1])
    history = tuple(actions for _, actions in plan)
    treated = [
        Treated(begin, history[: at + 1], equations, own) for at, (begin, _) in enumerate(plan)
    ]
    periods: list[Period] = list(treated)
    if rest is not None:
        lanes = as_lanes(rest.reshape(len(near), -1, len(readout.species)))
        amounts = dict(zip(readout.species, np.moveaxis(lanes, -1, 0), strict=True))
        periods[:2] = [_Rested(treated[0], treated[1], amounts)]
    directions = np.eye(len(kinetic))[:, : len(near) // 2]
    parameters = Parameters(coordinates, near[0, kinetic], directions)
    ((paths, tangents),) = Paths(equations, names)([periods], [times], parameters)
    moves = np.moveaxis(tangents @ ((near - near[0])[:, kinetic] @ directions).T, -1, 0)
    return (paths + moves).reshape(-1, len(times), len(names))


def _resting(readout: Readout, rule: Rule) -> RestingNoise | None:
    """The cells at the end of their pre-equilibration, if they have one."""
    return None if readout.condition.before is None else RestingNoise(readout.resting, rule)


def steps_for(readout: Readout, times: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The ends of the steps, from 0: all readings, phases and switches, and enough between."""
    equations, phases = readout.equations, readout.phases(point, until=times[-1])
    marks, settings = {0.0, *times.tolist()}, {}
    for phase in (phase for phase in phases if phase.begin != AT_REST):
        settings[phase.begin] = setting = resolve(equations, phase.history[-1])
        switches = (float(equations.apply(law, setting.values)) for law in equations.switch_times)
        marks |= {
            phase.begin,
            *(x for x in switches if phase.begin < x < min(phase.end, times[-1])),
        }
    ends = np.array(sorted(marks))
    fine = np.append(ends[:-1, None] + np.diff(ends)[:, None] * FINE_GRID[:-1], ends[-1])
    if len(fine) == 1:
        return fine
    resting = _resting(readout, average_cell())
    rest = resting.moments(point[None])[0] if resting else None
    (states,) = _paths(readout, point[None], average_cell(), fine, readout.species, rest)
    rates = np.zeros(())
    for begin, setting in settings.items():
        clocked = replace(setting, values=setting.values | {CLOCK: fine})
        own = Kinetics(equations, clocked, readout.species).rates(states)
        rates = np.where((fine >= begin)[:, None], own, rates)
    sizes = abs(np.nan_to_num(np.column_stack([states, rates])))
    logs = np.log(sizes + SCARCE * sizes.max(0) + np.finfo(float).tiny)
    grid = fine[step_ends(logs[None], fine.searchsorted(ends))]
    read = grid.searchsorted(times[times > 0])
    shares = 0.5 ** np.arange(1, LAST_HALVINGS + 1)
    return np.union1d(grid, grid[read, None] - (grid[read] - grid[read - 1])[:, None] * shares)
