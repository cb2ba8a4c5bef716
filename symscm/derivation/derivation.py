"""The paper's Algorithm 1 for a whole network: pools, their graph, and a law for each block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import networkx
import sympy

from symscm.derivation import rendering
from symscm.derivation.families import derive_pool
from symscm.derivation.families.gaussian import derive_jointly
from symscm.derivation.mechanism import Context, Mechanism
from symscm.derivation.notation import Line, Step
from symscm.network import Network, Pool
from symscm.network.algebra import evaluate
from symscm.network.elements import Table, as_expression
from symscm.runtime.errors import listing

WELL_SEPARATED = 10  # a parent this many times slower than its child is as good as still


@dataclass(frozen=True)
class SteadyStateSummary:
    """Steady state, relaxation rates and edge signs, used to choose among symbolic roots."""

    equilibrium: Mapping[str, float] = field(default_factory=dict)
    relaxation_rates: Mapping[str, float] = field(
        default_factory=dict
    )  # how fast each species' pool relaxes
    signs: Mapping[tuple[str, str], int] = field(default_factory=dict)  # of one species on another
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Block:
    """A pool, or the pools of one loop, with its law."""

    mechanism: Mechanism
    parents: tuple[sympy.Symbol, ...]
    exact: bool  # whether the law holds for the Markov process itself
    steps: tuple[Step, ...]
    title: str


@dataclass(frozen=True, repr=False)
class Derivation:
    """Every step from a network to its equilibrium laws.

    ``theta`` and ``mean`` are SymPy expressions by species, in its parents and the rates.
    """

    network: Network
    summary: SteadyStateSummary
    blocks: tuple[Block, ...]  # parents first
    totals: Table  # as sums of initial amounts
    theta: Table
    mean: Table

    @property
    def scm_blocks(self) -> tuple[Block, ...]:
        """The blocks of the SCM, parents first."""
        return self.blocks

    @cached_property
    def graph(self) -> networkx.DiGraph:
        """The causal graph. An edge's ``sign`` is 1 for activation and -1 for inhibition."""
        return causal_graph(self.network, self.summary.signs)

    @property
    def sections(self) -> list[rendering.Section]:
        return [
            ("The network", _overview(self)),
            *((block.title, block.steps) for block in self.blocks),
        ]

    def equation(self, label: str) -> int:
        """The number of an equation, for generated code to cite.

        A label is a quantity's name, a mechanism's ``label``, or one of "master equation",
        "covariance", "twin covariance" and "counterfactual".
        """
        return self._numbers[label]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        mechanisms = [m for b in self.blocks for m in (*b.mechanism.parts, b.mechanism)]
        labels = [
            "master equation",
            *(quantity.symbol.name for m in mechanisms for quantity in m.quantities),
            "covariance",
            *(mechanism.label for mechanism in mechanisms),
            "twin covariance",
            "counterfactual",
        ]
        return {label: number for number, label in enumerate(dict.fromkeys(labels), 1)}

    def latex(self, document: bool = False) -> str:
        """A fragment that needs amsmath, amssymb and graphicx, or a whole document."""
        return rendering.latex(self.network.name, self.sections, document)

    def __str__(self) -> str:
        return rendering.text(self.network.name, self.sections)

    __repr__ = __str__

    def _repr_markdown_(self) -> str:
        return rendering.markdown(self.network.name, self.sections)


def causal_graph(network: Network, signs: Mapping[tuple[str, str], int]) -> networkx.DiGraph:
    """A node for each input and each pool. A pool goes by its first species and lists ``species``."""
    graph = networkx.DiGraph()
    graph.add_nodes_from((s.name, {"species": (s.name,), "input": True}) for s in network.inputs)
    node = {species: pool.name for pool in network.pools for species in pool.species}
    for pool in network.pools:
        graph.add_node(pool.name, species=tuple(s.name for s in pool.species), input=False)
    for pool in network.pools:
        for parent in pool.parents:
            source = node.get(parent, parent.name)
            graph.add_edge(source, pool.name, sign=signs.get((source, pool.name), 0))
    return graph


def derive_laws(network: Network, summary: SteadyStateSummary) -> Derivation:
    context = Context(
        network, {s: summary.equilibrium[s.name] for s in network.species if summary.equilibrium}
    )
    pools = {pool.name: pool for pool in network.pools}
    position = {name: at for at, name in enumerate(pools)}
    loops = networkx.condensation(causal_graph(network, {}).subgraph(pools))
    members = {
        loop: sorted(loops.nodes[loop]["members"], key=position.__getitem__) for loop in loops
    }
    blocks = []
    theta: dict[sympy.Symbol, sympy.Expr] = {}
    mean: dict[sympy.Symbol, sympy.Expr] = {}
    for loop in networkx.lexicographical_topological_sort(
        loops, lambda loop: position[members[loop][0]]
    ):
        group = [pools[name] for name in members[loop]]
        own = [derive_pool(pool, context) for pool in group]
        blocks.append(_block(group, own, context, summary))
        for mechanism in own:
            theta.update(mechanism.theta)
        mean.update(blocks[-1].mechanism.mean)
    starts = _initial_amounts(network)
    totals = {total: formula.xreplace(starts) for total, formula in context.totals.items()}
    theta, mean = (
        {s: formula.xreplace(totals) for s, formula in table.items()} for table in (theta, mean)
    )
    return Derivation(
        network, summary, tuple(blocks), Table(context.totals), Table(theta), Table(mean)
    )


def _initial_amounts(network: Network) -> dict[sympy.Symbol, sympy.Expr]:
    """In terms of parameters alone, since in a law a species stands for its present amount."""
    starts: dict[sympy.Symbol, sympy.Expr] = {}
    for symbol in network.values:
        if symbol in network.species:
            starts[symbol] = network.species[symbol].xreplace(starts)
    return starts


def _block(
    pools: Sequence[Pool], own: Sequence[Mechanism], context: Context, summary: SteadyStateSummary
) -> Block:
    mechanism, names = own[0], listing(pool.name for pool in pools)
    if len(pools) > 1:
        loop = Step(
            "Feedback",
            "These pools regulate each other, so their structural equations hold together (Bongers "
            "et al. 2021). Each alone, with the others held still, would have this law.",
            tuple(line for part in own if part.exact for line in part.law),
        )
        mechanism = derive_jointly(pools, context)
        mechanism = replace(mechanism, steps=(loop, *mechanism.steps), parts=tuple(own))
    inside = set(mechanism.species)
    parents = tuple(dict.fromkeys(s for pool in pools for s in pool.parents if s not in inside))
    moving = [parent for parent in parents if parent in context.changing]
    reactions = tuple(Line(r, r.rate, ":") for pool in pools for r in pool.reactions)
    conserved = tuple(
        Line(context.total(p, s), law) for p in pools for s, law in p.conservation.items()
    )
    steps = (
        Step("Reactions and hazards", f"Parents: {listing(parents) or 'none'}.", reactions),
        *(
            [Step("Conservation", "No reaction changes these sums.", conserved)]
            if conserved
            else []
        ),
        *mechanism.steps,
        Step("Accuracy", _accuracy(mechanism, moving, summary)),
    )
    title = f"{'The loop of ' if len(pools) > 1 else ''}{names}: {mechanism.family} law"
    return Block(mechanism, parents, mechanism.exact and not moving, steps, title)


def _accuracy(
    mechanism: Mechanism, moving: Sequence[sympy.Symbol], summary: SteadyStateSummary
) -> str:
    verdict = (
        "" if mechanism.exact else "The Gaussian law is approximate, and poor for a few molecules. "
    )
    if not moving:
        return verdict or "This law is exact, since no parent changes."
    verdict += f"This law treats {listing(moving)} as still."
    if not summary.relaxation_rates:
        return verdict
    pace = min(summary.relaxation_rates[species.name] for species in mechanism.species)
    fastest = max(moving, key=lambda parent: summary.relaxation_rates[parent.name])
    verdict += f" {fastest} relaxes at rate {summary.relaxation_rates[fastest.name]:.3g} and this pool at {pace:.3g}"
    if pace >= WELL_SEPARATED * summary.relaxation_rates[fastest.name]:
        return f"{verdict}, so that is close."
    verdict += ", so the pool averages over its parents' past: spreads and correlations are off."
    scarce = [parent for parent in moving if 0 < summary.equilibrium[parent.name] < 5]
    return verdict + (
        f" With so few molecules of {listing(scarce)}, the mean is off too." if scarce else ""
    )


def _overview(derivation: Derivation) -> list[Step]:
    network, summary, values = derivation.network, derivation.summary, derivation.network.values

    def numbers(table: Mapping[sympy.Symbol, float], digits: int) -> tuple[Line, ...]:
        return tuple(
            Line(s, as_expression(float(f"{x:.{digits}g}"), "A value")) for s, x in table.items()
        )

    edges = "; ".join(
        f"{pool.name} from {listing(pool.parents)}" for pool in network.pools if pool.parents
    )
    unsplit = {step.name for step in network.steps}
    split = [r.name for r in network.reactions if f"{r.name} reversed" in unsplit]
    notes = [*summary.notes, *([f"Split into two directions: {listing(split)}."] if split else [])]
    totals = {
        total: evaluate(formula, values, "A total") for total, formula in derivation.totals.items()
    }
    steps = [
        Step(
            "Causal graph",
            " ".join([f"Regulation: {edges}." if edges else "No pool has a parent.", *notes]),
        ),
        Step(
            "Values",
            "Parameters, inputs and totals.",
            numbers({s: values[s] for s in (*network.parameters, *network.inputs)} | totals, 6),
            flowing=True,
        ),
    ]
    if network.outputs:
        steps.append(
            Step(
                "Outputs",
                "Computed by rules.",
                tuple(Line(*rule) for rule in network.outputs.items()),
            )
        )
    if summary.equilibrium:
        resting = {species: summary.equilibrium[species.name] for species in network.changing}
        steps.append(
            Step("Equilibrium", "Where the rate equations rest.", numbers(resting, 5), flowing=True)
        )
    return steps
