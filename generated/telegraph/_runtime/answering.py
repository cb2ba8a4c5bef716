"""Takes one question through its stages: parts, stable states, explanations, and then a method."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from .errors import SymscmError, listing, warn
from .explanations.prior import Prior
from .explanations.suspects import Changes, changed_question
from .explanations.weighing import Doubt, doubts
from .memory import allocate
from .methods import auto, method_named
from .methods.auto import Choice, NoMethodError
from .methods.paths.ensembles import time_of_equilibrium
from .methods.protocol import LARGEST_ERROR, Method, TooCostlyError, Weighs
from .numerics.last_event import changed_by_time
from .observations import completed
from .progress import Progress
from .questions.draws import fill_in, joined, keep_what_is_known
from .questions.events import after_events, ends_surely
from .questions.history import by_stable_state, settled_worlds
from .questions.parts import independent_parts, restricted, upstream_parts
from .questions.question import Draws, Question
from .verdicts import Verdict

# Between explanations the answer varies far more than a method errs, so each may err this much.
ERROR_OF_AN_EXPLANATION = 2 * LARGEST_ERROR
ERROR_FROM_A_PICK = 0.01  # or more, if it has so few of the draws that it moves their law less
ROUGHEST = 0.3
MOST_UPSTREAM_PARTS = 20  # to try, when the whole of a part would take too long

Piece = tuple[np.ndarray, list[Draws], list[Verdict]]  # some cells, their worlds, and how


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
                for rows, worlds, how in self._with_explanations(own):
                    verdicts.extend(replace(each, cells=cells[rows][each.cells]) for each in how)
                    yield cells[rows], worlds

        return list(joined(pieces(), question.seen.cells, question.draws)), verdicts

    def _with_explanations(self, question: Question) -> Iterator[Piece]:
        surprising = self._doubts(question)
        ordinary = np.ones(question.seen.cells, dtype=bool)
        ordinary[list(surprising)] = False
        if ordinary.any():
            yield from self._run(question, np.flatnonzero(ordinary), LARGEST_ERROR)
        if surprising:
            cells = np.array(sorted(surprising))
            yield cells, *self._averaged(question.about(cells), [surprising[c] for c in cells])

    def _doubts(self, question: Question) -> dict[int, Doubt]:
        if (
            self.prior is None
            or question.timed
            or question.seen.is_empty
            or len(question.worlds) < 2
        ):
            return {}
        # Only what lies above the readings can explain them.
        above = {s for part in independent_parts(question, question.seen.values) for s in part}
        if not above:
            return {}
        question = restricted(
            question, tuple(s for s in question.factual.equations.changing if s in above)
        )
        judge = self.method or _judge(question)
        if not isinstance(judge, Weighs):
            return {}
        gaussian = judge is method_named("lna")
        return doubts(judge, gaussian, question.factual, question.seen, self.prior, question.random)

    def _averaged(
        self, question: Question, beliefs: list[Doubt]
    ) -> tuple[list[Draws], list[Verdict]]:
        """Each cell's draws come from its picks. Cells that share a pick share its solve."""
        names, shape = question.factual.equations.readable, (len(beliefs), question.draws)
        result = allocate((2 + bool(question.mediators), len(names), *shape))
        verdicts: dict[tuple[int, str], Verdict] = {}
        seating = _seating(beliefs, question.draws, question.random)
        with Progress("Averaging over explanations") as progress:
            for done, (pick, seats) in enumerate(seating.items()):
                cells, draws = np.array(list(seats)), max(map(len, seats.values()))
                own = replace(changed_question(question, pick), draws=draws)
                allowed = max(ERROR_OF_AN_EXPLANATION, ERROR_FROM_A_PICK * question.draws / draws)
                for rows, worlds, (verdict,) in self._run(own, cells, min(allowed, ROUGHEST)):
                    for drawn, whole in zip(worlds, result, strict=True):
                        for name, table in zip(names, whole, strict=True):
                            _seat(
                                table, np.broadcast_to(drawn[name], (len(rows), draws)), rows, seats
                            )
                    supported = np.broadcast_to(verdict.support, len(rows)) > 0
                    for cell, answered in zip(rows.tolist(), supported, strict=True):
                        if not answered or (cell, verdict.method) not in verdicts:
                            verdicts[cell, verdict.method] = replace(
                                verdict,
                                cells=np.array([cell]),
                                support=question.draws * answered,
                                explanations=beliefs[cell].explanations,
                            )
                progress.show(done / len(seating))
        return [dict(zip(names, world, strict=True)) for world in result], list(verdicts.values())

    def _run(self, question: Question, cells: np.ndarray, largest_error: float) -> Iterator[Piece]:
        """Methods in turn, each for the cells that none before it could support."""
        factual = question.factual
        question = replace(
            question, seen=completed(factual.equations, factual.setting, question.seen[cells])
        )
        if self.method:
            choices: Iterator[Choice] = iter([Choice(self.method)])
        else:
            choices = auto.choices(question, largest_error)
        unsupported: Piece | None = None
        try:
            for choice in choices:
                try:
                    worlds, verdict = _answer(choice, question)
                except TooCostlyError:
                    if not choice.automatic:
                        raise
                    continue
                except SymscmError as refusal:
                    refusal.args = (f"{refusal} {choice.advice}".strip(),)
                    raise
                lacking = np.broadcast_to(verdict.support, len(cells)) == 0
                if not lacking.any():
                    yield cells, worlds, [verdict]
                    return
                if not lacking.all():
                    yield _some(cells, worlds, verdict, ~lacking)
                unsupported = _some(cells, worlds, verdict, lacking)
                cells, question = cells[lacking], question.about(np.flatnonzero(lacking))
        except NoMethodError:
            if unsupported is None:
                raise
        assert unsupported
        yield unsupported


def _seating(
    beliefs: list[Doubt], draws: int, random: np.random.Generator
) -> dict[Changes, dict[int, np.ndarray]]:
    """For each pick and each cell that has it, which of the cell's draws it gives."""
    seating: dict[Changes, dict[int, np.ndarray]] = {}
    for cell, belief in enumerate(beliefs):
        dealt = random.permutation(np.resize(random.permutation(len(belief.picks)), draws))
        for pick in dict.fromkeys(belief.picks):
            same = [at for at, other in enumerate(belief.picks) if other == pick]
            if len(seats := np.flatnonzero(np.isin(dealt, same))):
                seating.setdefault(pick, {})[cell] = seats
    return seating


def _seat(
    table: np.ndarray, drawn: np.ndarray, cells: np.ndarray, seats: dict[int, np.ndarray]
) -> None:
    for cell, own in zip(cells.tolist(), drawn, strict=True):
        table[cell, seats[cell]] = own[: len(seats[cell])]


def _answer(choice: Choice, question: Question) -> tuple[list[Draws], Verdict]:
    method, question = (
        choice.method,
        replace(question, patience=min(choice.patience, question.patience)),
    )
    answer = (
        method.counterfactual(question) if len(question.worlds) > 1 else method.sample(question)
    )
    if not choice.automatic and method.one_state:
        for world in settled_worlds(question):
            for note in world.notes if world.settles else ():
                warn(note)
    keep_what_is_known(question, answer.worlds)
    support = question.draws if answer.support is None else answer.support
    cells = np.arange(question.seen.cells)
    return answer.worlds, Verdict(cells, method.name, choice.reason, support, answer.error_bound)


def _some(cells: np.ndarray, worlds: list[Draws], verdict: Verdict, kept: np.ndarray) -> Piece:
    own = [{k: x[kept] if len(x) == len(kept) else x for k, x in world.items()} for world in worlds]
    return (
        cells[kept],
        own,
        [replace(verdict, cells=np.arange(kept.sum()), support=verdict.support[kept])],
    )


def _judge(question: Question) -> Method | None:
    """A method that is accurate for the factual world, and can weigh its cells."""
    alone = replace(question, worlds=question.worlds[:1], mediators=frozenset())
    try:
        for choice in auto.choices(alone, ERROR_OF_AN_EXPLANATION):
            if isinstance(choice.method, Weighs):
                return choice.method
    except SymscmError:
        pass  # the question itself is refused later, if it must be
    return None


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
