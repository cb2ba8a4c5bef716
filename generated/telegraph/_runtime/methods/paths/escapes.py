"""Where chance may yet take runs that seem to have settled."""

import functools
from dataclasses import replace

import numpy as np

from ...numerics.barriers import Barriers
from ...numerics.fates import doubtful_fate, exposed_to_loss, may_switch, ways_out
from ...numerics.last_event import changed_by_time
from ...questions.worlds import World

SEEN_BY_RUNS = 10.0  # the highest barrier over which enough runs go, while watched, to show a drift
SOME = 0.03  # of the cells


def has_linear_noise(world: World) -> bool:
    """Whether there is a Gaussian law around a steady state, by which to judge what may happen."""
    if not world.settles or world.steady.depends_on_path:
        return False
    return not world.kinetics.parts.variable_steps


@functools.lru_cache(maxsize=256)
def has_fates(world: World) -> bool:
    """Whether it can matter just where a cell starts."""
    if not has_linear_noise(world):
        return True
    frozen = (world.linear.sd == 0) & (world.linear.root > 0) & (world.kinetics.free > 0)
    return bool(frozen.any() or world.other_states or doubtful_fate(world.linear, []))


def forgets_start(world: World) -> bool:
    """Whether all runs get to the one steady state, by reactions that can all fire."""
    if changed_by_time(world.equations) or has_fates(world):
        return False
    # Of a species that runs out, whole molecules may be left over.
    present = world.kinetics.present(world.steady.amounts) | (world.kinetics.free == 0)
    return bool(world.steady.live.all() and present.all())


def ways_out_of(world: World) -> list[Barriers]:
    return ways_out(world.linear, world.other_states) if has_linear_noise(world) else []


def changes_unseen(world: World) -> bool:
    """Whether cells leave their state too rarely for runs to show it, and yet many have in the end."""
    return any(min(way) > SEEN_BY_RUNS and way.share_away > SOME for way in ways_out_of(world))


class Escapes:
    """Follows, from look to look, the ways in which the runs of one world may leave its steady state.

    Attributes:
        pending: Whether the law may still change by a way that the runs have not gone to its end.
        under_way: Whether any run has gone that way since the look before.
    """

    def __init__(self, world: World) -> None:
        self.world, self.pending, self.under_way = world, False, False
        self._followed: set[bytes] = set()  # the losses after which the world was looked at anew

    def look(self, before: np.ndarray, after: np.ndarray) -> None:
        """Both are amounts as (run, species)."""
        world, self.pending, self.under_way = self.world, False, False
        if not has_linear_noise(world):
            return
        exposed = exposed_to_loss(world.linear)
        if len(exposed):
            had, has = before[:, exposed].any(-1), after[:, exposed].any(-1)
            defined = np.isfinite(world.kinetics.rates(after[0])).all()
            if not has.any() and defined and exposed.tobytes() not in self._followed:
                self._followed.add(exposed.tobytes())
                self.world = _from_state(world, after[0])  # what is left has its own steady state
                return self.look(before, after)
            # Once runs both lose and regain it, the looks show how fast the law changes.
            self.pending, self.under_way = not (has & ~had).any(), bool((had & ~has).any())
        stable = np.array([world.steady.amounts, *world.other_states])
        distances = ((after[:, None] - stable) ** 2 / (abs(stable) + 1)).sum(-1)
        if len(np.unique(distances.argmin(-1))) < len(stable):
            self.pending |= may_switch(world.linear, world.other_states)


def _from_state(world: World, state: np.ndarray) -> World:
    values = world.setting.values | dict(zip(world.equations.changing, state, strict=True))
    return replace(world, setting=replace(world.setting, values=values), near=None)
