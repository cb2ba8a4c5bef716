"""Follows the rate equations to their equilibrium, or names the reason why there is none."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from symscm.runtime.errors import NoEquilibriumError, SymscmError, listing
from symscm.runtime.kinetics import Kinetics

MAX_SETTLING_STEPS = 200_000  # work is bounded by steps, so every machine gives the same answer
MAX_SETTLING_SPECIES = 5_000
TRY_A_TIME = "Ask about a given time instead: simulate it, or use method='paths' with time=."


class NegativeAmountError(NoEquilibriumError):
    """The rate equations go below zero, although the molecules cannot."""


@dataclass(frozen=True)
class Steady:
    """An equilibrium, and the directions in which the amounts can fluctuate around it."""

    amounts: np.ndarray
    peaks: np.ndarray  # the largest amounts on the way there
    live: np.ndarray  # the reactions that fired on the way there
    independent: np.ndarray  # the species whose deviations fix all others
    link: np.ndarray  # from their deviations to every species'
    relaxation: float  # the slowest decay rate; 0 if where it ends depends on the path taken
    settling_time: float
    firings: float = 0.0  # about how many events it takes to get there


def settle(kinetics: Kinetics, start: np.ndarray | None = None, tolerance: float = 1e-7) -> Steady:
    """Integrate over ever longer windows until Newton's method finds a stable root close by."""
    from scipy.integrate import LSODA

    amounts = np.array(kinetics.start if start is None else start, dtype=float)
    if len(amounts) > MAX_SETTLING_SPECIES:
        raise SymscmError(
            f"Equilibria are limited to {MAX_SETTLING_SPECIES:,} species, and this network has "
            f"{len(amounts):,}. {TRY_A_TIME}"
        )
    flow = kinetics.flow(amounts)
    check_rates(kinetics, flow.rates)
    live, moved = flow.rates != 0, amounts != 0

    def drift(time: float, state: np.ndarray) -> np.ndarray:
        now = kinetics.flow(state, jacobian=False)
        np.logical_or(live, now.rates, out=live)
        np.logical_or(moved, now.drift, out=moved)
        return now.drift

    def jacobian(time: float, state: np.ndarray) -> np.ndarray:
        # Rounding must not seed a species that is absent, and that would then take over.
        return kinetics.flow(state).jacobian * np.outer(moved, moved)

    first_window = 1 / (abs(flow.jacobian).max(initial=0) or 1)
    scale = abs(amounts).max(initial=0) or abs(flow.drift).max(initial=0) * first_window or 1
    peaks = abs(amounts)
    ends: list[np.ndarray] = [amounts]
    end_times, swings = [0.0], [np.inf]
    if not flow.drift.any():
        return _accept(kinetics, amounts, amounts, peaks, live, 0.0) or _on_a_border(kinetics)
    floor = 1e-7 * tolerance * np.where(amounts > 0, np.minimum(amounts * 1e3, scale), scale)
    solver = LSODA(
        drift, 0, amounts, np.inf, first_window * 1e-6, rtol=tolerance, atol=floor, jac=jacobian
    )
    horizon, steps, change = first_window, 0, np.zeros(1)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        while (
            solver.status == "running"
            and steps < MAX_SETTLING_STEPS
            and solver.t < 1e30 * first_window
        ):
            path = [amounts]
            while solver.t < horizon and steps < MAX_SETTLING_STEPS:
                before, steps = solver.t, steps + 1
                solver.step()
                if (
                    solver.status != "running"
                    or solver.t == before
                    or not abs(solver.y).max() < 1e40 * scale
                ):
                    solver.status = "failed"
                    break
                path.append(solver.y)
            horizon, window, amounts = 3 * solver.t, np.array(path), path[-1]
            peaks = np.maximum(peaks, window.max(0))
            ends.append(amounts)
            end_times.append(solver.t)
            _check_signs(kinetics, amounts, 1e-5 * peaks + 1e4 * floor)
            swings.append(_swing(kinetics, window, swings[-1], floor))
            earlier, change = change, abs(amounts - ends[-2]) / (peaks + floor)
            if change.max() < 0.05:
                root, converged = newton(kinetics, amounts, live, peaks + floor)
                if not converged and change.max() <= min(1e-9, earlier.max()) and len(ends) > 8:
                    root, converged = np.where(amounts > 1e-8 * peaks, amounts, 0), np.array(True)
                away = (abs(np.array(ends[:-1]) - root) > 1e-3 * (peaks + floor)).any(-1)
                arrival = end_times[np.flatnonzero(away).max(initial=-1) + 1]
                steady = converged and _accept(
                    kinetics, amounts, root, peaks + floor, live, arrival
                )
                if steady:
                    totals = abs(kinetics.rates(np.array(ends))).sum(-1)
                    spans = np.diff(np.minimum(end_times, arrival))
                    return replace(
                        steady, firings=float(np.maximum(totals[1:], totals[:-1]) @ spans)
                    )
                if converged and change.max() == 0 and len(ends) > 20:
                    break
            if solver.t > 1e10 * first_window and len(window) > 1000 and swings[-1] == np.inf:
                break  # this late, rounding errors set the step, and going on would tell nothing
    raise _unsettled(kinetics, ends, solver.t, steps)


def newton(
    kinetics: Kinetics, amounts: np.ndarray, live: np.ndarray, peaks: np.ndarray, most: int = 40
) -> tuple[np.ndarray, np.ndarray]:
    """Roots near a batch of states, with the same conserved totals, and which of them converged."""
    typical = np.median(amounts.reshape(-1, amounts.shape[-1]), axis=0)
    independent, link = kinetics.basis(live, np.argsort(typical, kind="stable"))
    failed = np.zeros(amounts.shape[:-1], dtype=bool)
    with np.errstate(all="ignore"):
        for _ in range(most):
            flow = kinetics.flow(amounts)
            matrix, residual = (
                flow.jacobian[..., independent, :] @ link,
                flow.drift[..., independent],
            )
            usable = np.isfinite(residual).all(-1) & np.isfinite(np.linalg.slogdet(matrix)[1])
            failed = failed | ~usable & (residual != 0).any(-1)
            matrix = np.where(usable[..., None, None], matrix, np.eye(len(independent)))
            step = (
                -np.linalg.solve(matrix, np.where(usable[..., None], residual, 0)[..., None])[
                    ..., 0
                ]
                @ link.T
            )
            # A long step is shortened so that it cannot jump to a root with negative amounts.
            overshoots = amounts + step < -1e-6 * peaks
            room = np.where(overshoots & (amounts > 0), -0.9 * amounts / step, 1).min(-1, initial=1)
            amounts = amounts + room[..., None] * step
            error = np.where(abs(amounts) < 1e-22 * peaks, 0, abs(step) / abs(amounts))
            if ((error < 1e-10).all(-1) | failed).all():
                break
    vanished = (abs(amounts) < 1e-22 * peaks) | (abs(amounts) < 1e-10 * peaks) & (error > 1e-3)
    amounts = np.where(vanished, 0, amounts)
    return amounts, ~failed & (vanished | (error < 1e-6)).all(-1) & (amounts >= 0).all(-1)


def growth_rates(matrix: np.ndarray) -> np.ndarray:
    """The real parts of the eigenvalues, with what is zero but for rounding set to zero."""
    values = np.linalg.eigvals(matrix)
    noise = 1e-14 * abs(values).max(-1, initial=0, keepdims=True)
    return np.where(abs(values.real) > noise, values.real, 0)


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
) -> Steady | None:
    """The root, if the path is at it and it is stable."""
    if (abs(root - amounts) > 1e-3 * root + 1e-5 * peaks).any():
        return None
    independent, link = kinetics.basis(live, np.argsort(root, kind="stable"))
    matrix = kinetics.flow(root).jacobian[independent] @ link
    growth = growth_rates(matrix)
    if (growth > 0).any():
        return None
    alive = root[independent] > 0
    among_living = growth if alive.all() else growth_rates(matrix[np.ix_(alive, alive)])
    relaxation = 0 if (among_living == 0).any() else -growth[growth < 0].max(initial=-np.inf)
    return Steady(root, peaks, live.copy(), independent[alive], link[:, alive], relaxation, time)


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


def _on_a_border(kinetics: Kinetics) -> Steady:
    raise NoEquilibriumError(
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
