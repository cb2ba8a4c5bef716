"""Three or more states, closed and first order, such as double phosphorylation."""

from __future__ import annotations

import networkx
import sympy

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
from symscm.derivation.notation import Line, Root, Step, Theta, Weight, distribution
from symscm.derivation.solving import stationary_weights
from symscm.network import Pool

RANK = 20


def derive(pool: Pool, context: Context) -> Mechanism | None:
    states, moves = pool.species, context.moves(pool)
    if len(states) < 3 or not pool.is_closed_first_order:
        return None
    if networkx.number_attracting_components(networkx.DiGraph(list(moves))) > 1:
        return None  # where a molecule ends would depend on where it began
    total, first = context.total(pool, states[-1]), states[0]
    weights = stationary_weights(states, moves)
    law = Line(sympy.Tuple(*states), distribution("Multinomial", total, *map(Theta, states)), "~")
    solved = (
        "The solution is exp(Qt) times the initial state, where Q is the matrix of these equations."
    )
    lines: tuple[Line, ...]
    if weights is None:
        thetas, lines, named = {s: Root(s) / total for s in states}, (), {}
        solved += " Its limit is too long to write out, so scm.py solves Q theta = 0 numerically."
        by_name = {(source.name, target.name): rate for (source, target), rate in moves.items()}
        arguments: object = Call("stationary", (tuple(s.name for s in states), by_name))
    else:
        thetas = {
            state: weight / sympy.Add(*weights)
            for state, weight in zip(states, weights, strict=True)
        }
        lines = tuple(map(Line, map(Weight, states), weights))
        lines += tuple(Line(Theta(s), Weight(s) / sympy.Add(*map(Weight, states))) for s in states)
        solved += " By the final value theorem its limit is in proportion to Q's principal minors."
        named = {
            context.symbol(f"w_{s.name}"): weight for s, weight in zip(states, weights, strict=True)
        }
        arguments = tuple(named)
    quantities = tuple(
        Quantity(symbol, weight, f"The weight of the state {state.name}")
        for state, (symbol, weight) in zip(states, named.items(), strict=False)
    )
    symbols = list(named)
    sites = tuple(
        Site(
            states[at],
            "Binomial",
            (total - sympy.Add(*states[:at]), symbols[at] / sympy.Add(*symbols[at:])),
        )
        for at in range(len(symbols) - 1)
    )
    shares = {
        state: total * symbol / sympy.Add(*symbols)
        for state, symbol in zip(states, symbols, strict=False)
    }
    chance = Theta(first)
    steps = (
        expectation_step(pool, context, states, {}),
        Step("Solution and limit", solved, lines),
        Step("Law", "The molecules move between the states independently.", (law,)),
        assignment_step(
            first,
            total * chance,
            total * chance * (1 - chance),
            "The first state is Binomial, and so is each later one among the molecules left.",
        ),
    )
    return Mechanism(
        "Multinomial",
        states,
        exact=True,
        steps=steps,
        law=(law, *lines[: len(states)]),
        mean={state: total * theta for state, theta in thetas.items()},
        call=Call("Multinomial", (total, arguments)),
        solver=Solver.FIRST_ORDER,
        quantities=quantities,
        sites=sites,
        dependents=context.eliminated(pool),
        root=named | shares if weights else None,
        moves=moves,
        theta=thetas,
        locals=named,
    )
