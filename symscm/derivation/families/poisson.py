"""Open and first order, with constant sources: gene expression without bursts."""

from __future__ import annotations

import networkx

from symscm.derivation.mechanism import (
    Call,
    Context,
    Mechanism,
    Quantity,
    Site,
    Solver,
    assignment_step,
    expectation_step,
)
from symscm.derivation.notation import Expected, Line, Root, Start, Step, distribution
from symscm.derivation.solving import relax, stationary_weights
from symscm.network import Pool
from symscm.network.algebra import ZERO

RANK = 30
OUTSIDE = "outside"


def derive(pool: Pool, context: Context) -> Mechanism | None:
    states, moves = pool.species, context.moves(pool)
    graph = networkx.DiGraph([(source or OUTSIDE, target or OUTSIDE) for source, target in moves])
    if OUTSIDE not in graph or len(networkx.ancestors(graph, OUTSIDE)) < len(states):
        return None  # some molecules would never leave
    first = states[0]
    if len(states) == 1:
        inflow, decay = moves.get((None, first), ZERO), moves[first, None]
        if decay == 0:
            return None
        solution, limit = relax(inflow, decay, Start(first), context.symbol("t"))
        means, shown = {first: limit}, [Line(Expected(first), solution)]
        text = "With the initial condition, and as t grows:"
    else:
        weights = stationary_weights([*states, None], moves)
        means = {
            s: weights[at] / weights[-1] if weights else Root(s) for at, s in enumerate(states)
        }
        shown = []
        text = (
            "The equations are linear and every molecule leaves in the end, so the limit is their "
            "root."
        )
        if weights is None:
            text += " It is too long to write out, so scm.py solves for it numerically."
    limits = [Line(Root(state), mean) for state, mean in means.items() if mean != Root(state)]
    laws = tuple(Line(state, distribution("Poisson", Root(state)), "~") for state in states)
    steps = (
        expectation_step(pool, context, states, {}),
        Step("Solution and limit", text, (*shown, *limits)),
        Step("Law", "Molecules arrive and move independently (Jahnke and Huisinga 2007).", laws),
        assignment_step(first, Root(first), Root(first)),
    )
    by_name = {tuple(state and state.name for state in move): rate for move, rate in moves.items()}
    quantities = {
        state: Quantity(context.symbol(f"mu_{state.name}"), mean, f"The mean of {state.name}")
        for state, mean in means.items()
        if mean != Root(state)
    }
    return Mechanism(
        "Poisson",
        states,
        True,
        steps,
        (*laws, *limits),
        means,
        Call("Poisson", (by_name,)),
        solver=Solver.FIRST_ORDER,
        quantities=tuple(quantities.values()),
        sites=tuple(Site(s, "Poisson", (mean.symbol,)) for s, mean in quantities.items()),
        root=means if quantities else None,
        moves=moves,
    )
