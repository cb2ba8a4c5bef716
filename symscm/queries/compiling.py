"""The compiler's driver: check the equilibrium, derive the laws, and write the files."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from types import ModuleType

import numpy as np

from symscm.codegen.importing import import_generated
from symscm.codegen.package import write_package
from symscm.codegen.printer import identifier
from symscm.codegen.scm import scm_source
from symscm.codegen.simulator import simulator_source
from symscm.derivation import Derivation, Survey, derive_laws
from symscm.network import Network
from symscm.queries.modules import check_network, module_key
from symscm.queries.worlds import World, world_of
from symscm.runtime.errors import SymscmError, warn
from symscm.runtime.numerics.roots import growth_rates
from symscm.runtime.numerics.steady_state import NegativeAmountError
from symscm.runtime.progress import waiting
from symscm.templating import render


def derive(network: Network) -> Derivation:
    """Each pool's equilibrium law, with every step. A network with no equilibrium is refused."""
    with waiting("Deriving"):
        return _derivation(world_of(network))


@functools.lru_cache(maxsize=16)
def _derivation(world: World) -> Derivation:
    try:
        return derive_laws(world.network, _survey(world))
    except NegativeAmountError:
        # The exact families stop a reaction that is short of reactants, as the process does.
        derivation = derive_laws(world.network, Survey())
        if all(block.mechanism.exact for block in derivation.blocks):
            return derivation
        raise


def _survey(world: World) -> Survey:
    network, steady = world.network, world.steady
    jacobian = world.kinetics.flow(steady.amounts).jacobian
    row = {name: at for at, name in enumerate(world.kinetics.species)}
    column_of = {species: column for column, species in enumerate(steady.independent)}
    paces: dict[str, float] = {}
    for pool in network.pools:
        rows = [row[species.name] for species in pool.species]
        own = [at for at in rows if at in column_of]
        link = steady.link[np.ix_(rows, [column_of[at] for at in own])]
        pace = -growth_rates(jacobian[np.ix_(own, rows)] @ link).max(initial=-np.inf)
        paces |= {species.name: float(pace) if own else 0.0 for species in pool.species}
    return Survey(world.amounts, paces, regulation(world), world.notes)


def regulation(world: World) -> dict[tuple[str, str], int]:
    """Whether a little more of each parent speeds or slows the making of its child.

    It is judged at equilibrium, or without one at a state where every species is present.
    """
    network, equations = world.network, world.equations
    reactions = {reaction.name: reaction for reaction in equations.reactions}
    pool_of = {species: pool for pool in network.pools for species in pool.species}
    state = dict(world.setting.values)
    for name in equations.changing:
        state[name] = np.float64(world.amounts[name]) if world.settles else state[name] + 1
    signs = {}
    for pool in network.pools:
        steps = [reactions[r.name] for r in pool.reactions if pool.species[0] in r.change]
        for parent in pool.parents:
            level, drifts, source = state[parent.name], [], pool_of.get(parent)
            for state[parent.name] in (level * 1.01 + 1e-30, level):
                drifts.append([r.change[pool.name] * equations.apply(r.rate, state) for r in steps])
            sign = int(np.sign(np.nansum(np.subtract(drifts[0], drifts[1]))))
            # The off state of a switch rises when its on state, which names the node, falls.
            flipped = source and source.is_closed_first_order and source.species[1:] == (parent,)
            signs[source.name if source else parent.name, pool.name] = -sign if flipped else sign
    return signs


def generate(network: Network, folder: str | os.PathLike[str] = "generated") -> Path:
    """Write the package ``folder/<name>/``, and return its path.

    A network with no equilibrium gets its simulator alone, with a warning that says why.
    """
    check_network(network)
    with waiting("Writing the simulator"):
        sources = {"gillespie.py": simulator_source(network)}
    try:
        derivation = derive(network)
    except SymscmError as refusal:
        warn(f"Only the simulator was generated. {refusal}")
    else:
        with waiting("Writing the SCM"):
            sources |= {
                "scm.py": scm_source(derivation),
                "derivation.tex": derivation.latex(document=True),
            }
        for note in derivation.survey.notes:
            warn(note)
    name = identifier(network.name)
    modules = sorted(file.removesuffix(".py") for file in sources if file.endswith(".py"))
    target = Path(folder).expanduser() / name
    sources["__init__.py"] = render("package.py.j2", name=name, modules=modules)
    write_package(target, sources)
    return target


def scm_of(network: Network) -> ModuleType:
    """The generated SCM. Its laws are symbolic, so each query checks the equilibrium under its own `do`."""
    return import_generated(module_key(network), "scm", lambda: scm_source(laws_of(network)))


@functools.lru_cache(maxsize=16)
def laws_of(network: Network) -> Derivation:
    return derive_laws(network, Survey())
