"""Which states agree with each observed cell, and how well."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...observations import Observations

SAME_VALUE = 1e-9  # relative; an output that is seen without noise matches within this
BLOCK_SIZE = 1_000_000  # likelihoods that are held at once


class Block(NamedTuple):
    """Cells with the same names observed. States that agree in those names form a class."""

    cells: np.ndarray
    class_of: np.ndarray  # by state
    classes: np.ndarray  # by (cell, candidate): those that a cell may be in
    log_likelihoods: np.ndarray  # likewise


class Matching:
    """Observations laid over a set of states. It serves any distribution on those states.

    Args:
        amounts: Each observed species or output, as (state,).
        seen: The cells. Names that ``amounts`` lacks are left out.
        size: The number of states.
    """

    def __init__(self, amounts: Mapping[str, np.ndarray], seen: Observations, size: int) -> None:
        self.amounts, self.seen, self.size = amounts, seen, size
        names = [name for name in seen.values if name in amounts]
        missing = np.isnan(seen.table(names))
        patterns, pattern_of = np.unique(missing, axis=0, return_inverse=True)
        self.patterns = []
        for at, pattern in enumerate(patterns if names else [()]):
            cells = np.flatnonzero(pattern_of == at) if names else np.arange(seen.cells)
            present = [name for name, gap in zip(names, pattern, strict=True) if not gap]
            noisy = [name for name in present if seen.noise[name]]
            exact = [name for name in present if not seen.noise[name]]
            self.patterns.append((cells, noisy, *self._exact_classes(exact, cells)))

    def _exact_classes(self, names: list[str], cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The class of each state and of each cell, which is -1 if no state is like it."""
        of_state, of_cell = np.zeros(self.size, int), np.zeros(len(cells), int)
        for name in names:
            levels, level = np.unique(self.amounts[name], return_inverse=True)
            distinct = np.diff(levels, prepend=-np.inf) > SAME_VALUE * abs(levels)
            levels, level = levels[distinct | (levels == levels[0])], (distinct.cumsum() - 1)[level]
            values = self.seen.values[name][cells]
            nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
            agrees = (abs(levels[nearest] - values) <= SAME_VALUE * abs(values)) & (of_cell >= 0)
            codes, of_state = np.unique(of_state * len(levels) + level, return_inverse=True)
            wanted = of_cell * len(levels) + nearest
            place = np.minimum(codes.searchsorted(wanted), len(codes) - 1)
            of_cell = np.where(agrees & (codes[place] == wanted), place, -1)
        return of_state, of_cell

    def blocks(self) -> Iterator[Block]:
        for cells, noisy, exact_class, cell_class in self.patterns:
            if not noisy:
                possible = np.where(cell_class >= 0, 0, -np.inf)
                yield Block(cells, exact_class, cell_class.clip(0)[:, None], possible[:, None])
                continue
            class_of = exact_class
            for name in noisy:
                levels, level = np.unique(self.amounts[name], return_inverse=True)
                _, first, class_of = np.unique(class_of * len(levels) + level, True, True)
            parts = -(-len(cells) * len(first) // BLOCK_SIZE)
            for part in np.array_split(np.arange(len(cells)), min(parts, len(cells))):
                logs = np.where(cell_class[part, None] == exact_class[first], 0, -np.inf)
                for name in noisy:
                    gaps = self.seen.values[name][cells[part], None] - self.amounts[name][first]
                    sd = self.seen.noise[name]
                    logs -= (gaps / sd) ** 2 / 2 + np.log(sd * np.sqrt(2 * np.pi))
                classes = np.broadcast_to(np.arange(len(first)), logs.shape)
                yield Block(cells[part], class_of, classes, logs)

    def log_likelihood(self, probabilities: np.ndarray) -> np.ndarray:
        """Of each cell: a probability, times a density for each name that has noise."""
        result = np.empty(self.seen.cells)
        for block in self.blocks():
            result[block.cells] = _posterior(block, probabilities)[1]
        return result

    def log_rarity(self, probabilities: np.ndarray) -> np.ndarray:
        """The same, over the most that any one state could give; a bound on what is missing."""
        result = self.log_likelihood(probabilities)
        for cells, noisy, *_ in self.patterns:
            for name in noisy:
                values, sd = self.seen.values[name][cells], self.seen.noise[name]
                is_count = not (self.amounts[name] % 1).any() and self.amounts[name].min() >= 0
                gaps = values - np.rint(values).clip(0) if is_count else 0
                result[cells] += (gaps / sd) ** 2 / 2 + np.log(sd * np.sqrt(2 * np.pi))
        return result

    def boost(self, probabilities: np.ndarray) -> np.ndarray:
        """For each state, the most by which seeing any one cell multiplies its probability."""
        result = np.zeros(self.size)
        for block in self.blocks():
            totals = _posterior(block, probabilities)[1]
            logs = block.log_likelihoods - np.where(totals > -np.inf, totals, np.inf)[:, None]
            most = np.full(block.class_of.max() + 1, -np.inf)
            np.maximum.at(most, block.classes, logs)
            result = np.maximum(result, np.exp(most.clip(max=650))[block.class_of])
        return result

    def draw(
        self, probabilities: np.ndarray, draws: int, random: np.random.Generator
    ) -> np.ndarray:
        """States by (cell, draw), given each cell's observation, which must be possible."""
        result = np.empty((self.seen.cells, draws), np.intp)
        for block in self.blocks():
            classes = block.classes
            if classes.shape[1] > 1:
                weights = _posterior(block, probabilities)[0]
                rows = np.arange(len(weights))[:, None]
                groups = np.repeat(rows, weights.shape[1])
                chosen = _within(groups, weights.ravel(), np.repeat(rows, draws, 1), random)
                classes = chosen % weights.shape[1]
            classes = np.broadcast_to(classes, (len(block.cells), draws))
            result[block.cells] = _within(block.class_of, probabilities, classes, random)
        return result


def _posterior(block: Block, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Relative weights by (cell, candidate), and the logarithm of each cell's likelihood."""
    with np.errstate(divide="ignore"):
        logs = np.log(np.bincount(block.class_of, probabilities))[block.classes]
        logs += block.log_likelihoods
        top = np.nan_to_num(logs.max(1), neginf=0)
        weights = np.exp(logs - top[:, None])
        return weights, top + np.log(weights.sum(1))


def _within(
    groups: np.ndarray, weights: np.ndarray, wanted: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """A member of each wanted group, by weight. Groups are scaled apart, so rare ones stay exact."""
    used = np.zeros(groups.max() + 1, bool)
    used[wanted] = True
    members = np.flatnonzero(used[groups] & (weights > 0))
    members = members[np.argsort(groups[members], kind="stable")]
    ranks = used.cumsum() - 1
    ends = (weights[members] / np.bincount(groups, weights)[groups[members]]).cumsum()
    bounds = np.searchsorted(ranks[groups[members]], np.arange(ranks[-1] + 2))
    rank = ranks[wanted]
    places = ends.searchsorted(rank + random.random(wanted.shape), "right")
    return members[places.clip(bounds[rank], bounds[rank + 1] - 1)]
