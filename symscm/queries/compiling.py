"""The compiler's driver: derive the laws, and write the files."""

from __future__ import annotations

import os
from pathlib import Path
from types import ModuleType

from symscm.codegen.importing import import_generated
from symscm.codegen.package import write_package
from symscm.codegen.printer import identifier
from symscm.codegen.scm import scm_source
from symscm.codegen.simulator import simulator_source
from symscm.network import Network
from symscm.queries.derive import derivation_for, derive
from symscm.queries.modules import check_network, module_key
from symscm.runtime.errors import SymscmError, warn
from symscm.runtime.progress import waiting
from symscm.templating import render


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
        for note in derivation.summary.notes:
            warn(note)
    name = identifier(network.name)
    modules = sorted(file.removesuffix(".py") for file in sources if file.endswith(".py"))
    target = Path(folder).expanduser() / name
    sources["__init__.py"] = render("package.py.j2", name=name, modules=modules)
    write_package(target, sources)
    return target


def scm_of(network: Network) -> ModuleType:
    """The generated SCM. Its laws are symbolic, so each query checks the equilibrium under its own `do`."""
    return import_generated(module_key(network), "scm", lambda: scm_source(derivation_for(network)))
