"""Writes scm.py, and the record by which it notices edits."""

from __future__ import annotations

import importlib.metadata
import json
from typing import Any

from symscm.codegen.printer import identifier
from symscm.codegen.pyro_model import PyroModel
from symscm.codegen.pyro_model.mechanisms import SOLVERS, drawn_species
from symscm.codegen.runtime_copy import FOLDER
from symscm.derivation.mechanism import Mechanism
from symscm.runtime.equations import Equations
from symscm.runtime.scm.edits import RECORD, network_record
from symscm.templating import render

RECORD_PATH = f"{FOLDER}/{RECORD}"


def scm_source(model: PyroModel, runtime: str) -> str:
    """scm.py, which imports the runtime as ``runtime``."""
    writer, names = model.writer, model.derivation.context.names
    return render(
        "scm.py.j2",
        name=identifier(writer.network.name),
        version=importlib.metadata.version("symscm"),
        runtime=runtime,
        literal=writer.printer.literal,
        blocks=[_block(mechanism) for mechanism in writer.mechanisms],
        solvers=sorted({SOLVERS[mechanism.solver][:2] for mechanism in writer.mechanisms}),
        totals={s.name: writer.attributes[total].name for s, total in writer.totals.items()},
        renamed=writer.fields,
        cvs={f.name: writer.attributes[names.cv(f)].name for f in writer.network.variation},
    )


def _block(mechanism: Mechanism) -> dict[str, Any]:
    variables = (site.variable for site in mechanism.sites)
    return {
        "species": [s.name for s in (*drawn_species(mechanism), *mechanism.dependents)],
        "solver": SOLVERS[mechanism.solver][1],
        "closed_form": bool(mechanism.sites),
        "auxiliary": [s.name for s in variables if s not in mechanism.species],
    }


def record_source(model: PyroModel, equations: Equations) -> str:
    """What the package holds as it is generated. ``equations`` are those of its gillespie.py."""
    record = {
        "network": network_record(equations),
        "defaults": model.defaults,
        "mechanisms": model.digests,
    }
    return json.dumps(record, indent=1) + "\n"
