"""One degree of freedom and jumps of one size, with any rate law."""

from __future__ import annotations

import math

import sympy

from symscm.derivation.mechanism import Call, Context, Mechanism, Solver, assignment_step
from symscm.derivation.notation import Chance, Distribution, Gain, Line, Loss, Step, distribution
from symscm.network import Pool
from symscm.network.algebra import ZERO

RANK = 40


def derive(pool: Pool, context: Context) -> Mechanism | None:
    first = pool.species[0]
    jump = pool.change(pool.reactions[0])
    jump = jump if jump[0] > 0 else [-step for step in jump]
    start = [context.network.values[species] for species in pool.species]
    if context.network.molecules_per_unit != 1:
        start = [round(amount) for amount in start]
    if any(pool.change(r) not in (jump, [-step for step in jump]) for r in pool.reactions):
        return None
    if any(number % 1 or number > 2**50 for number in (*map(float, jump), *start)):
        return None
    hazards = {True: ZERO, False: ZERO}
    for reaction in pool.reactions:
        hazards[bool(reaction.change[first] > 0)] += reaction.rate * context.readiness(reaction)
    up, down = hazards[True], hazards[False]

    def at(jumps: sympy.Expr) -> dict[sympy.Symbol, sympy.Expr]:
        return {
            s: int(x) + step * jumps for s, x, step in zip(pool.species, start, jump, strict=True)
        }

    lowest = max(-(int(x) // int(step)) for x, step in zip(start, jump, strict=True) if step > 0)
    highest = min(
        (int(x) // int(-step) for x, step in zip(start, jump, strict=True) if step < 0),
        default=math.inf,
    )
    if up != 0 and down != 0:
        # A law such as X*(X - 1) keeps the chain off the very ends of its range.
        lowest = max(
            [n for n in range(lowest, min(lowest + 3, 0) + 1) if down.xreplace(at(n)) == 0]
            + [lowest]
        )
        stuck = up.xreplace(at(lowest)) == 0 or (
            highest < math.inf and down.xreplace(at(highest)) == 0
        )
        if stuck and lowest < highest:
            return None  # it would die out in the end, but long after any experiment
    n, k = sympy.symbols("n k", cls=sympy.Dummy, integer=True)
    span = (n, lowest, highest if highest < math.inf else sympy.oo)
    if up == 0 or down == 0:
        if up != 0 and highest == math.inf:
            return None
        means = {s: sympy.Integer(x) for s, x in at(lowest if up == 0 else highest).items()}
    else:
        weight = sympy.Product(up.xreplace(at(k - 1)) / down.xreplace(at(k)), (k, lowest + 1, n))
        means = at(sympy.Sum(n * weight, span) / sympy.Sum(weight, span))
    known = context.eliminated(pool)
    hazard_lines = (Line(Gain(first), up.xreplace(known)), Line(Loss(first), down.xreplace(known)))
    law = Line(Chance(first + jump[0]) / Chance(first), Gain(first) / Loss(first + jump[0]))
    moments: list[Distribution] = [distribution(name, first) for name in ("mean", "variance")]
    steps = (
        Step(
            "Birth-death chain",
            "Every reaction moves the pool one jump up or down a line.",
            hazard_lines,
        ),
        Step(
            "Limit and law",
            "The expectation has no closed equation, so the master equation itself is taken to "
            "its limit. There the flow between neighbours balances, and the mean is not the root "
            "of the rate equation. A law that spans over 8,000 states is replaced by its Gaussian "
            "limit.",
            (law,),
        ),
        assignment_step(first, *moments),
    )
    call = Call("BirthDeath", (tuple(map(int, jump)),))
    return Mechanism(
        "birth-death",
        pool.species,
        True,
        steps,
        (law, *hazard_lines),
        means,
        call,
        solver=Solver.BIRTH_DEATH,
        dependents=known,
        jump=tuple(map(int, jump)),
        reads_reactions=True,
    )
