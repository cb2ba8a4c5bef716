"""Any other pool, and pools in a loop: the linear noise approximation."""

from __future__ import annotations

from collections.abc import Sequence

import sympy

from symscm.derivation.mechanism import Call, Context, Mechanism, Solver, drift
from symscm.derivation.notation import Change, Line, Mixed, Root, Step, distribution
from symscm.derivation.solving import closed_root
from symscm.network import Pool
from symscm.network.algebra import evaluate, size, slope

RANK = 100
LARGEST_MATRIX = 60  # nodes in a Jacobian that is worth showing


def derive(pool: Pool, context: Context) -> Mechanism:
    return derive_jointly([pool], context)


def derive_jointly(pools: Sequence[Pool], context: Context) -> Mechanism:
    known = {s: formula for pool in pools for s, formula in context.eliminated(pool).items()}
    drifts = {
        s: drift(pool, s).xreplace(known) for pool in pools for s in pool.species if s not in known
    }
    root = None
    if context.equilibrium:
        initial = context.network.values
        read = {symbol for formula in drifts.values() for symbol in formula.free_symbols}
        values = {
            s: context.equilibrium.get(s, initial[s]) for s in read | drifts.keys() if s in initial
        }
        values |= {
            s: evaluate(context.totals[s], initial, "A total") for s in read if s in context.totals
        }
        root = closed_root(drifts, values, [context.symbol(f"c_{power}") for power in range(3)])
    starred = {species: Root(species) for species in drifts}
    means: dict[sympy.Symbol, sympy.Expr] = {}
    for species, formula in (root or starred).items():
        means[species] = formula.xreplace(means) if root else formula
    means |= {species: formula.xreplace(means) for species, formula in known.items()}
    means = {species: means[species] for species in (*drifts, *known)}
    limits = tuple(
        Line(starred.get(species, species), formula.xreplace(starred))
        for species, formula in (root or {}).items()
    )
    if root:
        limit = (
            "They rest at this root. scm.py finds it numerically, since an intervention may "
            "change the equations."
        )
    else:
        limit = (
            "They rest where every right side is zero. That root has no short closed form, so the "
            "equations stay symbolic and scm.py solves them numerically."
        )
    jacobian, covariance, diffusion = (
        sympy.MatrixSymbol(name, len(drifts), len(drifts)) for name in "JCD"
    )
    amounts = sympy.Tuple(*drifts) if len(drifts) <= 6 else sympy.Symbol("x")
    centre = sympy.Tuple(*starred.values()) if len(drifts) <= 6 else Root(amounts)
    law = Line(amounts, distribution("Normal", centre, covariance), "~")
    balance = Line(
        sympy.MatAdd(jacobian * covariance, covariance * jacobian.T, diffusion), sympy.S.Zero
    )
    entries = (
        [[slope(f, s).xreplace(starred) for s in drifts] for f in drifts.values()]
        if len(drifts) <= 3
        else []
    )
    shown = entries and sum(size(entry) for row in entries for entry in row) <= LARGEST_MATRIX
    equations = tuple(Line(Change(species), formula) for species, formula in drifts.items())
    steps = (
        Step(
            "Rate equations",
            "With the parents held still, and each hazard taken at the expected amounts, which is "
            "close where molecules are many:",
            equations,
        ),
        Step("Limit", limit, limits),
        Step(
            "Law",
            "Near the root the process is Gaussian. J is the Jacobian of the rate equations, and "
            "D = S diag(a) S' for the stoichiometry S and the hazards a.",
            (*([Line(jacobian, sympy.ImmutableMatrix(entries))] if shown else []), balance, law),
        ),
        Step(
            "Structural assignment",
            "L is the lower triangular factor of C, and N is standard normal noise. An "
            "intervention cuts an equation, and the others are solved again with the same noise.",
            (Line(amounts, Mixed(centre)),),
        ),
    )
    summary = (law, balance, *(equations if sum(map(size, drifts.values())) < 120 else ()))
    return Mechanism(
        "Gaussian",
        (*drifts, *known),
        False,
        steps,
        summary,
        means,
        Call("Gaussian"),
        solver=Solver.GAUSSIAN,
        dependents=known,
        root=root | known if root else None,
        reads_reactions=True,
    )
