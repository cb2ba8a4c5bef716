"""Mass action in which the flows into and out of each complex balance: a product of Poissons."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import networkx
import sympy

from symscm.derivation.context import Context, value
from symscm.derivation.document import display, prose
from symscm.derivation.families import general
from symscm.derivation.families.poisson import independent_poissons
from symscm.derivation.mechanism import Lemma, Mechanism, Quantity, Solver
from symscm.derivation.notation import follows, vector
from symscm.derivation.weights import stationary_weights
from symscm.network import Pool, Reaction
from symscm.network.algebra import ZERO, size

RANK = 60
MOST_SPECIES = 30  # the symbolic work grows with the cube
HIGHEST_ORDER = 4  # molecules of one species that react at once
LARGEST_FACTOR = 20  # nodes in the part of a rate law that one species makes
BALANCED = 1e-9  # the relative error up to which given rates count as balancing
LEMMA = Lemma(
    "complex balance",
    (
        prose(
            r"Let reaction $r$ turn the complex $y_r$ into $y_r + \nu_r$, at $\kappa_r$ times the "
            "number of ordered ways to choose those molecules. Suppose that at some positive "
            r"amounts $\mu$ the flows $\kappa_r \, \mu^{y_r}$ into and out of each complex balance. "
            "That holds for all rates if the reactions are weakly reversible and of deficiency "
            "zero. Then, over the states that can be reached (Anderson, Craciun and Kurtz 2010),"
        ),
        display(complex_balance=r"\Pr(x) \propto \prod_i \frac{\mu_i^{x_i}}{x_i!}"),
        prose(
            r"We write $\operatorname{ProductPoisson}(\mu)$. If every state can be reached, the "
            r"counts are independent, and Poisson with the means $\mu_i$."
        ),
    ),
    references=("Anderson, Craciun",),
)

Complex = tuple[int, ...]  # how many molecules of each of the pool's species


def derive(pools: Sequence[Pool], context: Context) -> Mechanism | None:
    pool, *others = pools
    graph = None if others else _complexes(pool, context)
    if graph is None:
        return None
    classes = [sorted(members) for members in networkx.weakly_connected_components(graph)]
    if len(classes) != networkx.number_strongly_connected_components(graph):
        return None  # not weakly reversible
    ratios = _ratios(graph, classes)
    if ratios is None:
        return None
    point, deficiency = _balancing_point(ratios, pool)
    if deficiency and not _balances(ratios, point, context):
        return None
    quantities, sites = independent_poissons(point, context)
    symbols = tuple(quantity.symbol for quantity in quantities)
    if deficiency or not _reaches_every_state(classes, len(pool.species)):
        return _solved_numerically(pool, quantities, bool(deficiency), context)
    constants = dict.fromkeys(constant for *_, constant in graph.edges(data="constant"))
    return Mechanism(
        "product-Poisson",
        (pool,),
        LEMMA,
        law=tuple(follows((s,), "Poisson", mu) for s, mu in zip(point, symbols, strict=True)),
        mean=point,
        solver=Solver.MASTER,
        quantities=quantities,
        sites=sites,
        conditions=tuple(constant > 0 for constant in constants if constant.free_symbols),
        root=point,
    )


def _solved_numerically(
    pool: Pool, quantities: tuple[Quantity, ...], by_coincidence: bool, context: Context
) -> Mechanism:
    """The product form, where it has no sampler or holds only at the given rates."""
    mechanism = general.derive([pool], context)
    if mechanism.solver is Solver.GAUSSIAN and context.summary.equilibrium:
        note = (
            "The exact law of <species> is a product of Poissons over the states that can be reached, "
            "since their complexes balance (Anderson, Craciun and Kurtz 2010). The generated model "
            "uses the Gaussian law in its place."
        )
        working = (prose(note, species=list(pool.species)), *mechanism.working)
        return replace(mechanism, working=working, references=LEMMA.references)
    note = "For <species>, the law is restricted to the states that can be reached."
    if by_coincidence:
        note = "For <species>, the complexes balance at the given rates, but not at all rates."
    note += " The generated model finds the law from the master equation."
    symbols = tuple(quantity.symbol for quantity in quantities)
    return replace(
        mechanism,
        family="product-Poisson",
        lemma=LEMMA,
        law=(follows(pool.species, "ProductPoisson", vector(symbols)),),
        solver=Solver.MASTER,
        quantities=tuple(
            replace(q, meaning="An amount at which complexes balance") for q in quantities
        ),
        working=(prose(note, species=list(pool.species)),),
    )


def _complexes(pool: Pool, context: Context) -> networkx.DiGraph | None:
    """The reactions as edges between complexes, with their constants, if all are mass action."""
    if pool.continuous or len(pool.species) > MOST_SPECIES:
        return None
    graph = networkx.DiGraph()
    for reaction in pool.reactions:
        found = _mass_action(reaction, pool.species)
        if found is None or not all(step.is_Integer for step in pool.change(reaction)):
            return None
        source, constant = found
        target = tuple(int(n + step) for n, step in zip(source, pool.change(reaction), strict=True))
        earlier = graph.get_edge_data(source, target, {"constant": ZERO})["constant"]
        ready = context.readiness(reaction, pool.species)
        graph.add_edge(source, target, constant=earlier + constant * ready)
    return graph


def _mass_action(
    reaction: Reaction, species: Sequence[sympy.Symbol]
) -> tuple[Complex, sympy.Expr] | None:
    """The complex and the constant, if the rate is that times a falling factorial of each count."""
    constant, orders = reaction.rate, []
    for one in species:
        constant, factor = constant.as_independent(one, as_Add=False)
        if factor.free_symbols - {one} or size(factor) > LARGEST_FACTOR:
            return None
        if not factor.is_polynomial(one) or sympy.degree(factor, one) > HIGHEST_ORDER:
            return None
        order = max(sympy.degree(factor, one), 0)
        scale = sympy.cancel(factor / math.prod(one - lost for lost in range(order)))
        needed = reaction.reactants.get(one, ZERO)
        if not scale.is_positive or needed.free_symbols or needed > order:
            return None
        constant *= scale
        orders.append(int(order))
    return tuple(orders), constant


def _ratios(
    graph: networkx.DiGraph, classes: list[list[Complex]]
) -> list[tuple[Complex, sympy.Expr]] | None:
    """Exponents and what the amounts to those powers must equal, for every complex to balance."""
    ratios = []
    for members in classes:
        edges = graph.subgraph(members).edges(data="constant")
        weights = stationary_weights(members, {(old, new): k for old, new, k in sorted(edges)})
        if weights is None:
            return None
        for member, weight in zip(members[1:], weights[1:], strict=True):
            exponents = tuple(a - b for a, b in zip(member, members[0], strict=True))
            ratios.append((exponents, sympy.factor_terms(weight) / sympy.factor_terms(weights[0])))
    return ratios


def _balancing_point(
    ratios: list[tuple[Complex, sympy.Expr]], pool: Pool
) -> tuple[dict[sympy.Symbol, sympy.Expr], int]:
    """Amounts that meet as many ratios as are independent, and the number that are left over.

    The ratios are linear equations in logarithms. A species that follows from a total gets 1.
    """
    free = [at for at, species in enumerate(pool.species) if species not in pool.conservation]
    matrix = sympy.Matrix([[exponents[at] for at in free] for exponents, _ in ratios])
    _, chosen = matrix.T.rref()
    inverse = matrix[list(chosen), :].inv()
    point = dict.fromkeys(pool.species, sympy.S.One)
    for row, at in enumerate(free):
        powers = (ratios[which][1] ** inverse[row, column] for column, which in enumerate(chosen))
        point[pool.species[at]] = sympy.Mul(*powers)
    return point, len(ratios) - len(chosen)


def _balances(
    ratios: list[tuple[Complex, sympy.Expr]],
    point: dict[sympy.Symbol, sympy.Expr],
    context: Context,
) -> bool:
    """Whether the point meets every ratio at the network's numbers, which no moving parent sways."""
    read = {symbol for _, ratio in ratios for symbol in ratio.free_symbols}
    numbers = context.numbers(read - context.changing)
    if len(numbers) < len(read):
        return False
    amounts = [value(formula, numbers) for formula in point.values()]
    if not all(amount > 0 for amount in amounts):
        return False
    return all(
        math.isclose(math.prod(map(pow, amounts, powers)), value(ratio, numbers), rel_tol=BALANCED)
        for powers, ratio in ratios
    )


def _reaches_every_state(classes: list[list[Complex]], count: int) -> bool:
    """Whether each species can be made one molecule at a time, from nothing or from such species."""
    made: set[int] = set()
    while True:
        before = len(made)
        for members in classes:
            lacking = [[(at, n) for at, n in enumerate(m) if n and at not in made] for m in members]
            if [] in lacking:
                made |= {lack[0][0] for lack in lacking if len(lack) == 1 and lack[0][1] == 1}
        if len(made) == before:
            return len(made) == count
