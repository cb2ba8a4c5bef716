"""Judges symscm on PEtab's test suite and benchmark problems. The benchmark shares these rules."""

import json

import numpy as np
import pandas as pd
import yaml

import symscm
from tests.corpora import CORPORA

SUITE, BENCHMARKS = CORPORA / "petab-test-suite", CORPORA / "petab-benchmarks"


def suite_cases():
    return [f"{case.parent.name}/{case.name}" for case in sorted(SUITE.glob("v*/0*"))]


def suite_faults(case):
    """The quantities that differ from the case's solution."""
    folder = SUITE / case
    problem = symscm.load_petab(folder / f"_{folder.name}.yaml")
    solution = yaml.safe_load((folder / f"_{folder.name}_solution.yaml").read_text())
    table = problem.simulations()
    expected = pd.read_csv(folder / solution["simulation_files"][0], sep="\t")["simulation"]
    errors = {
        "llh": problem.log_likelihood() - solution["llh"],
        "chi2": (table["residual"] ** 2).sum() - solution["chi2"],
        "simulations": abs(table["simulation"] - expected).max(),
    }
    if "unnorm_log_posterior" in solution:
        posterior = problem.log_likelihood() + problem.log_prior()
        errors["unnorm_log_posterior"] = posterior - solution["unnorm_log_posterior"]
    return {name: x for name, x in errors.items() if not abs(x) <= solution[f"tol_{name}"]}


def references():
    path = BENCHMARKS / "reference.json"
    return json.loads(path.read_text()) if path.exists() else {}


def benchmark(name, **options):
    return symscm.load_petab(BENCHMARKS / name / f"{name}.yaml", **options)


def matches_reference(name, value):
    reference = references()[name]["log_likelihood"]
    return abs(value - reference) <= max(0.01, 1e-4 * abs(reference))


def central_differences(problem, values, step=1e-4):
    """Of the log-likelihood, by each of some values, in steps relative to it."""
    slopes = {}
    for name, value in values.items():
        change = step * (abs(value) or 1)
        up, down = (problem.log_likelihood(values | {name: value + x}) for x in (change, -change))
        slopes[name] = (up - down) / (2 * change)
    return pd.Series(slopes, dtype=np.float64)
