"""AMICI's side of benchmarks/petab.py. It runs in AMICI's own environment, and prints JSON.

python -m benchmarks.petab_amici PROBLEM.yaml FOLDER_OF_COMPILED_MODELS
"""

import json
import logging
import os
import sys
import time
from pathlib import Path

import petab.v1 as petab
from amici.importers.petab.v1 import import_petab_problem
from amici.sim import sundials
from amici.sim.sundials.petab.v1 import simulate_petab

USUAL, TIGHT = (
    (1e-8, 1e-12),
    (1e-11, 1e-15),
)  # relative and absolute; the first as in reference.json
SECONDS_OF_TIMING = 1.0


def cpu_seconds():
    """With the compiler's."""
    return sum(os.times()[:4])


def evaluated(problem, model, tolerances):
    solver = model.create_solver()
    solver.set_relative_tolerance(tolerances[0])
    solver.set_absolute_tolerance(tolerances[1])
    solver.set_max_steps(1_000_000)
    solver.set_sensitivity_order(sundials.SensitivityOrder.first)
    solver.set_sensitivity_method(sundials.SensitivityMethod.forward)
    found = simulate_petab(
        problem, amici_model=model, solver=solver, scaled_gradients=True, log_level=logging.ERROR
    )
    return solver, found["edatas"], {"value": found["llh"], "gradient": found["sllh"]}


def main(path, models):
    folder = models / path.stem
    is_new, began = not folder.exists(), cpu_seconds()
    problem = petab.Problem.from_yaml(path)
    model = import_petab_problem(problem, folder, model_name=path.stem, verbose=logging.ERROR)
    if is_new:
        (folder / "seconds").write_text(str(cpu_seconds() - began))
    solver, data, usual = evaluated(problem, model, USUAL)
    # Only its C++ is timed: the mapping of parameters, in Python, is left out.
    seconds = []
    while sum(seconds) < SECONDS_OF_TIMING:
        began = time.process_time()
        sundials.run_simulations(model, solver, data, num_threads=1)
        seconds.append(time.process_time() - began)
    result = {"seconds": min(seconds), "compile": float((folder / "seconds").read_text())}
    print(json.dumps(result | {"usual": usual, "tight": evaluated(problem, model, TIGHT)[2]}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
