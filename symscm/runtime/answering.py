"""Takes one question through its stages: parts, stable states, explanations, and then a method."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from .errors import SymscmError, listing, warn
from .explanations.averaging import with_explanations
from .explanations.prior import Prior
from .methods import auto, method_named
from .methods.auto import NoMethodError
from .methods.paths.ensembles import time_of_equilibrium
from .methods.protocol import Method
from .numerics.last_event import changed_by_time
from .questions.draws import fill_in, joined
from .questions.events import after_events, ends_surely
from .questions.history import by_stable_state
from .questions.parts import independent_parts, restricted, upstream_parts
from .questions.question import Draws, Question
from .verdicts import Verdict

MOST_UPSTREAM_PARTS = 20  # to try, when the whole of a part would take too long


@dataclass(frozen=True)
class Plan:
    """How the user wants questions answered."""

    method: Method | None  # None is `auto`
    prior: Prior | None  # None takes the model as it stands

    def answer(
        self, question: Question, wanted: Collection[str] | None
    ) -> tuple[list[Draws], list[Verdict]]:
        """Each world's draws of at least what is ``wanted``, which by default is everything."""
        if question.time is None and changed_by_time(question.factual.equations):
            question = self._after_events(question)
        if self.method and not self.method.by_parts:
            return self._part(question)
        parts = independent_parts(question, wanted)
        if parts == [tuple(question.factual.equations.changing)] and wanted is not None:
            return self._part(question)
        worlds: list[Draws] = [{} for _ in range(len(question.worlds) + bool(question.mediators))]
        verdicts, failures = [], []
        for part in parts:
            own = restricted(question, part)
            try:
                drawn, how = self._part(own)
            except NoMethodError as refusal:
                if not refusal.too_costly or wanted is not None:
                    raise
                failures.append(refusal)
                drawn, how = self._upstream(own)
            kept = [*part, *own.factual.equations.outputs] if own is not question else None
            for whole, some in zip(worlds, [*drawn, drawn[-1]], strict=False):
                whole |= some if kept is None else {k: some[k] for k in kept if k in some}
            verdicts += how
        if failures:
            _leave_open(question, worlds, failures[0], bool(verdicts))
        for amounts, world in zip(
            worlds, [*question.worlds, question.counterfactual], strict=False
        ):
            fill_in(amounts, world)
        return worlds, verdicts or [
            Verdict(np.arange(question.seen.cells), "lna", "nothing changes", question.draws)
        ]

    def _after_events(self, question: Question) -> Question:
        """Where chance during the events leaves a mark, only runs through them can follow it."""
        simulates = self.method is None or self.method is method_named("paths")
        if question.start:
            raise SymscmError("With events, start= needs the time= at which the cells are read.")
        if not simulates or all(map(ends_surely, question.worlds)):
            return after_events(question)
        if uncountable := next(filter(None, (w.uncountable for w in question.worlds)), ""):
            raise SymscmError(
                f"Chance during the events decides the equilibrium, so it takes exact runs. "
                f"{uncountable} method='lna' follows the deterministic path instead."
            )
        return replace(
            question, time=time_of_equilibrium(replace(question, patience=auto.LARGEST_COST))
        )

    def _upstream(self, question: Question) -> tuple[list[Draws], list[Verdict]]:
        """The answer for the largest part above the costly one. That cannot reach it, so it stands."""
        for part in upstream_parts(question)[:MOST_UPSTREAM_PARTS]:
            try:
                drawn, verdicts = self._part(restricted(question, part))
            except NoMethodError:
                continue
            return [{name: world[name] for name in part} for world in drawn], verdicts
        return [{} for _ in question.worlds], []

    def _part(self, question: Question) -> tuple[list[Draws], list[Verdict]]:
        verdicts: list[Verdict] = []

        def pieces() -> Iterator[tuple[np.ndarray, list[Draws]]]:
            for cells, own in by_stable_state(question):
                for rows, worlds, how in with_explanations(own, self.method, self.prior):
                    verdicts.extend(replace(each, cells=cells[rows][each.cells]) for each in how)
                    yield cells[rows], worlds

        return list(joined(pieces(), question.seen.cells, question.draws)), verdicts


def _leave_open(
    question: Question, worlds: list[Draws], refusal: NoMethodError, answered: bool
) -> None:
    """What is too costly does not take the rest with it: its draws are NaN."""
    missing = [name for name in question.factual.equations.changing if name not in worlds[0]]
    if not answered:
        raise refusal
    warn(f"The draws of {listing(missing, 5)} are NaN. {refusal}")
    for world in worlds:
        world |= dict.fromkeys(missing, np.full((1, 1), np.nan))
