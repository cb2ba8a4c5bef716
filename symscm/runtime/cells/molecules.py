"""The worlds' states at one time, from their deterministic states and their Gaussian noise."""

import numpy as np

from ..questions.question import Question
from .counts import as_amounts, as_effects, keep_totals
from .dynamics import Paths, covariance_with_effect
from .noise import Gaussian, Noise
from .readings import Readings
from .signs import one_signed

CONSERVED = 1e-6  # of its forms' variances; a total that varies less is conserved in this world
WIDER = 1.2  # an effect with more than this times the sd of its result is mostly the hidden amount


def whole_molecules(
    question: Question,
    paths: Paths,
    time: int,
    means: np.ndarray,
    gaussian: Gaussian,
    noise: Noise,
    readings: Readings,
) -> np.ndarray:
    """As (run, world, species). It is the effect that is rounded, so a small one keeps its sign."""
    equations, random = question.factual.equations, question.random
    centres, deviation = means + gaussian.shift, gaussian.deviation
    variances = covariance_with_effect(gaussian.covariance).clip(0)
    signed = np.isin(equations.changing, equations.continuous)
    states = np.where(signed, centres + deviation, (centres + deviation).clip(0))
    whole = not question.factual.uncountable
    weights = equations.total_weights
    for world in range(means.shape[1]):
        held = np.isin(equations.changing, [*paths.constants(time, world).held])
        counted, amounts = ~signed & ~held & whole, states[:, world]
        own = [each[:, world] for each in (centres, variances, deviation)]
        amounts[:, counted] = as_amounts(*(each[:, counted] for each in own), random)
        movable = np.broadcast_to(~signed & ~held, amounts.shape).copy()
        totals = means[:, world] @ weights.T
        if world:
            effect = (
                centres[:, 1] - centres[:, 0],
                variances[:, 2],
                deviation[:, 1] - deviation[:, 0],
            )
            after, sd, effect_sd = centres[:, 1], np.sqrt(variances[:, 1]), np.sqrt(variances[:, 2])
            # Of the effect and the amount that it leaves, the one that is nearer zero sets the shape.
            by_effect = (
                counted & (after * effect_sd >= abs(effect[0]) * sd) & (effect_sd <= WIDER * sd)
            )
            signs = np.broadcast_to(one_signed(question), amounts.shape)
            effects = as_effects(*(each[by_effect] for each in (*effect, signs)), random)
            amounts[by_effect] = (states[:, 0][by_effect] + effects).clip(0)
            change = totals - means[:, 0] @ weights.T
            totals = states[:, 0] @ weights.T + (np.rint(change) if whole else change)
        else:
            _put_readings(amounts, movable, readings, time)
            totals = np.rint(totals) if whole else totals
        covariance = noise.fluctuations[time].covariance[0, world, world]
        kept = ((weights @ covariance) * weights).sum(
            -1
        ) <= CONSERVED * weights**2 @ covariance.diagonal()
        keep_totals(amounts, weights[kept], totals[:, kept], movable)
    return states


def _put_readings(amounts: np.ndarray, movable: np.ndarray, readings: Readings, time: int) -> None:
    """What was seen exactly is the factual amount."""
    changing = readings.equations.changing
    for column in np.flatnonzero((readings.times == time) & (readings.noise == 0)):
        if readings.names[column] in changing:
            values = np.repeat(readings.values[:, column], len(amounts) // len(readings.values))
            seen, at = ~np.isnan(values), changing.index(readings.names[column])
            amounts[seen, at], movable[seen, at] = values[seen], False
