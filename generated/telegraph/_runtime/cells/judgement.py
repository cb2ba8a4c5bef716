"""Gathers the errors of a batch of draws, and withholds the cells for which they are too large."""

from dataclasses import replace

import numpy as np

from ..errors import listing
from ..questions.question import Answer, Question
from .accuracy import errors_of, errors_without_noise, lumpiness
from .dynamics import Objection
from .noise import Gaussian, Noise

JUDGED_RUNS, FEWEST_JUDGED = 500, 12  # of a batch, and of each of its cells
UNLIKE_THE_MODEL = "the readings are far from any that the model gives"


def remedy_for(objection: str) -> str:
    """What a user can do about one, if anything."""
    if objection != UNLIKE_THE_MODEL:
        return ""
    return "Check them, give their noise=, or say how cells differ with network.with_variation."


class Judgement:
    """Of draws with reaction noise if ``noisy``, and otherwise of the deterministic paths alone."""

    def __init__(self, question: Question, noisy: bool) -> None:
        self.question, self.noisy = question, noisy
        self.is_needed = question.allowed_error < 1
        self.names = np.array(question.factual.equations.changing)
        self.errors = np.zeros((question.seen.cells, len(self.names)))
        self.objections: list[Objection] = []  # with an error for each cell

    def look(self, means: np.ndarray, gaussian: Gaussian, noise: Noise, time: int) -> None:
        """At some of the runs at one time. ``means`` are their deterministic states."""
        if not self.is_needed:
            return
        cells, draws = self.question.seen.cells, self.question.draws
        count = min(draws, max(FEWEST_JUDGED, JUDGED_RUNS // cells))
        rows = (np.arange(cells)[:, None] * draws + np.arange(count)).ravel()
        some = Gaussian(*(part[rows] for part in gaussian))
        if self.noisy:
            lumps = lumpiness(
                self.question, noise.anchors.states[:, time], noise.fluctuations[time]
            )
            errors = errors_of(means[rows], some, lumps[noise.anchor_of[rows]], cells)
        else:
            errors = errors_without_noise(means[rows], some, cells)
        self.errors = np.maximum(self.errors, errors)

    def add(self, objections: list[Objection], anchor_of: np.ndarray) -> None:
        """Those that hold for all species, with an error for each anchor."""
        by_cell = anchor_of.reshape(self.question.seen.cells, -1)
        self.objections += [Objection(x.cause, x.errors[by_cell].mean(-1)) for x in objections]

    def passed(self, answer: Answer) -> Answer:
        """The answer, with no support for the cells that would be off, and the reason."""
        question, names = self.question, self.names
        matters = np.ones(len(names), bool)
        if question.wanted is not None:
            matters = np.isin(
                names, [*question.species_behind(question.wanted | question.observed)]
            )
        general = sum((each.errors for each in self.objections), np.zeros(len(self.errors)))
        is_off = (self.errors + general[:, None] > question.allowed_error) & matters
        support = answer.support * ~is_off.any(-1)
        if not answer.support.all():
            return replace(answer, support=support, objection=UNLIKE_THE_MODEL)
        if not is_off.any():
            return answer
        if general.max() > question.allowed_error / 2:
            cause = max(self.objections, key=lambda each: each.errors.max()).cause
            return replace(answer, support=support, objection=cause)
        order = np.argsort(-self.errors.max(0))
        doubtful = names[order[is_off[:, order].any(0)]].tolist()
        cause = (
            "the noise of {} is far from Gaussian"
            if self.noisy
            else "the reaction noise of {} matters"
        )
        is_partial = self.noisy and question.wanted is None and len(doubtful) < len(names)
        is_partial &= question.species_behind(question.observed).isdisjoint(doubtful)
        return replace(
            answer,
            support=support,
            objection=cause.format(listing(doubtful, 3)),
            doubtful=frozenset(doubtful if is_partial else ()),
        )
