"""One copy of a gene that switches on and off, together with the product that it makes."""

from __future__ import annotations

from collections.abc import Sequence

import sympy

from symscm.derivation.context import Context
from symscm.derivation.document import display, prose
from symscm.derivation.families import binomial
from symscm.derivation.mechanism import Lemma, Mechanism, Site, Solver
from symscm.derivation.notation import follows
from symscm.network import Pool
from symscm.network.algebra import ONE, ZERO

RANK = 50
LEMMA = Lemma(
    "the telegraph gene",
    (
        prose(
            r"Let one gene switch on at the rate $\alpha$ and off at the rate $\beta$, and let $s$ "
            r"be 1 while it is on and 0 otherwise. Its product is made at the rate $\lambda_s$, and "
            r"each molecule decays at the rate $\gamma$. Given the gene's whole past, the count $n$ "
            "is Poisson. Its mean depends on that past only through the recent activity $u$, which "
            r"obeys $\mathrm{d}u/\mathrm{d}t = \gamma \, (s - u)$. In the limit (Peccoud and Ycart "
            "1995)"
        ),
        display(
            telegraph=r"u \sim \operatorname{Beta}\Bigl(\frac{\alpha}{\gamma} + s, "
            r"\frac{\beta}{\gamma} + 1 - s\Bigr), \qquad n \sim \operatorname{Poisson}"
            r"\Bigl(\frac{\lambda_1 \, u + \lambda_0 \, (1 - u)}{\gamma}\Bigr)"
        ),
    ),
    references=("Peccoud",),
    rests_on=(binomial.LEMMA,),
)


def applies(gene: Pool, product: Pool, context: Context) -> bool:
    """Whether the first pool is a lone two-state gene that only sets how fast the second is made."""
    if len(product.species) != 1 or product.species[0] in gene.parents:
        return False
    switch, moves = binomial.two_states(gene, context), context.moves(product)
    made, lost = (None, product.species[0]), (product.species[0], None)
    if switch is None or ZERO in switch or moves.keys() != {made, lost}:
        return False
    return bool(
        context.number(switch[0]) == 1
        and moves[made].has(*gene.species)
        and not moves[lost].has(*gene.species)
    )


def derive(pools: Sequence[Pool], context: Context) -> Mechanism | None:
    if len(pools) != 2:
        return None
    pools = sorted(pools, key=lambda pool: -len(pool.species))  # the gene has the two states
    if not applies(pools[0], pools[1], context):
        return None
    (active, silent), (product,) = pools[0].species, pools[1].species
    total, on, off = binomial.two_states(pools[0], context) or ()
    moves = context.moves(pools[1])
    decay = moves[product, None]
    while_on = moves[None, product].xreplace({active: ONE, silent: ZERO})
    while_off = moves[None, product].xreplace({active: ZERO, silent: ONE})
    activity, share = context.names.symbol("u", product), on / (on + off)
    chance = binomial.chance_of(active, on, off, context)
    shapes = (on / decay + active, off / decay + 1 - active)
    expected = (while_on * activity + while_off * (1 - activity)) / decay
    sites = (
        Site(active, "Binomial", (total, chance.symbol)),
        Site(activity, "Beta", shapes),
        Site(product, "Poisson", (expected,)),
    )
    mean = {active: total * share, silent: total * (1 - share)}
    return Mechanism(
        "Beta-Poisson",
        tuple(pools),
        LEMMA,
        law=tuple(follows((site.variable,), site.distribution, *site.arguments) for site in sites),
        mean=mean | {product: expected.xreplace({activity: share})},
        solver=Solver.MASTER,
        quantities=(chance,),
        sites=sites,
        dependents=context.eliminated(*pools),
        conditions=(sympy.Eq(total, 1), *(r > 0 for r in (on, off, decay) if r.free_symbols)),
        root=mean | {product: moves[None, product] / decay},
    )
