"""Two states and first order: the paper's case."""

from __future__ import annotations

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
from symscm.derivation.notation import Expected, InTheEnd, Line, Start, Step, Theta, distribution
from symscm.derivation.solving import relax
from symscm.network import Pool
from symscm.network.algebra import ZERO, evaluate, linear_slope, vanishes

RANK = 10


def derive(pool: Pool, context: Context) -> Mechanism | None:
    found = _two_states(pool, context) or _one_state_and_a_total(pool, context)
    if found is None:
        return None
    total, on, off = found
    active, *inactive = pool.species
    gain, loss = context.symbol("k_on"), context.symbol("k_off")
    solution, limit = relax(gain, gain + loss, Start(active) / total, context.symbol("t"))
    theta = limit.xreplace({gain: on, loss: off})
    shown, local = Theta(active), context.symbol("theta")
    law = Line(active, distribution("Binomial", total, shown), "~")
    thetas = {active: theta} | dict.fromkeys(inactive, off / (on + off))
    steps = (
        expectation_step(pool, context, [active], dict.fromkeys(inactive, total - active)),
        Step(
            "Solution",
            "With the rates at which one molecule switches on and off, and the initial condition:",
            (Line(gain, on), Line(loss, off), Line(Expected(active) / total, solution)),
        ),
        Step(
            "Limit",
            "The exponential dies away, whatever the initial state.",
            (Line(shown, InTheEnd(Expected(active) / total)), Line(shown, theta)),
        ),
        Step(
            "Law", "The molecules switch independently, each with this chance of being on.", (law,)
        ),
        assignment_step(active, total * shown, total * shown * (1 - shown)),
    )
    activation, deactivation = context.symbol("activation"), context.symbol("deactivation")
    chance = Quantity(
        context.symbol(f"theta_{active.name}"),
        activation / (activation + deactivation),
        f"The chance that a molecule is in the state {active.name}",
        {activation: on, deactivation: off},
    )
    return Mechanism(
        "Binomial",
        pool.species,
        exact=True,
        steps=steps,
        law=(law, Line(shown, theta)),
        mean={species: total * chance for species, chance in thetas.items()},
        call=Call("Binomial", (total, local)),
        solver=Solver.FIRST_ORDER if inactive else Solver.BIRTH_DEATH,
        quantities=(chance,),
        sites=(Site(active, "Binomial", (total, chance.symbol)),),
        dependents=dict.fromkeys(inactive, total - active),
        root={active: total * theta} | dict.fromkeys(inactive, total - active),
        moves=context.moves(pool),
        jump=() if inactive else (1,),
        theta=thetas,
        locals={local: theta},
    )


def _two_states(pool: Pool, context: Context) -> tuple[sympy.Expr, ...] | None:
    if len(pool.species) != 2 or not pool.is_closed_first_order:
        return None
    active, inactive = pool.species
    moves = context.moves(pool)
    on, off = moves.get((inactive, active), ZERO), moves.get((active, inactive), ZERO)
    return (context.total(pool, inactive), on, off) if on + off != 0 else None


def _one_state_and_a_total(pool: Pool, context: Context) -> tuple[sympy.Expr, ...] | None:
    """The paper's own way to write it: the off state appears only as T - Y."""
    active, *others = pool.species
    totals, on, off = set(), ZERO, ZERO
    for reaction in pool.reactions:
        step, needed = reaction.change.get(active), reaction.reactants.get(active, 0)
        steepness = linear_slope(reaction.rate, active)
        ready = context.readiness(reaction, pool.species)
        if others or steepness is None or steepness == 0:
            return None
        if (step, needed) == (1, 0):
            _, bracket = reaction.rate.as_independent(active, as_Add=False)
            totals.add(-bracket.xreplace({active: ZERO}) / linear_slope(bracket, active))
            on -= steepness * ready
        elif (step, needed) == (-1, 1) and vanishes(reaction.rate, active):
            off += steepness * ready
        else:
            return None
    if len(totals) != 1 or not (total := totals.pop()).free_symbols.isdisjoint(context.changing):
        return None
    count = evaluate(total, context.network.values, f"The total of {active}")
    whole = count % 1 == 0 and count > 0 and context.network.values[active] <= count
    return (total, on, off) if whole else None
