"""Scores the generated packages against coupled runs, in a process that cannot import symscm.

python -m benchmarks.standalone [number of random networks] [--lna]

With --lna, only the random networks whose two worlds are each close to Gaussian are scored.
"""

import argparse
import importlib
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

DRAWS = 500
SETTLED = 40  # a time by which every network here has forgotten its start
BLOCKED = ("symscm", "symscm_templates", "jinja2", "pandas", "xarray", "networkx")


def by_twin_model(module, cells, do, target):
    """Plain conditioning. Hidden sites are drawn forward, and weighed by what was seen."""
    import pyro
    import torch

    seen = {name: torch.tensor(values)[:, None].float() for name, values in cells.items()}
    count = len(next(iter(seen.values())))
    particles = DRAWS if seen.keys() == module.READS.keys() else 4 * DRAWS
    with pyro.plate("cells", count, dim=-2), pyro.plate("particles", particles, dim=-1):
        trace = pyro.poutine.trace(pyro.condition(module.twin_model, seen)).get_trace(do)
    weights = sum(trace.nodes[name]["fn"].log_prob(seen[name]) for name in seen).softmax(-1)
    draws = trace.nodes[f"{target}_cf"]["value"]
    if particles > DRAWS:
        draws = draws.gather(1, torch.multinomial(weights, DRAWS, replacement=True))
    return draws.numpy()


def answer(folder):
    """Runs without symscm: the draws of scm.counterfactual and of twin_model for each question."""
    sys.modules.update(dict.fromkeys(BLOCKED))
    sys.path.insert(0, str(folder))
    importlib.import_module("pyro").set_rng_seed(0)
    answers = {}
    for name, (cells, do, target) in pickle.loads((folder / "questions").read_bytes()).items():
        package = importlib.import_module(name)
        default = package.scm.counterfactual(cells, do, DRAWS, seed=1)
        answers[name] = default.method, {"default": default[target].numpy()}
        print(f"{name}: {default.method}", file=sys.stderr)
        try:
            answers[name][1]["twin_model"] = by_twin_model(package.pyro_model, cells, do, target)
        except ValueError as refusal:
            print(f"{name}: {refusal}", file=sys.stderr)
    (folder / "answers").write_bytes(pickle.dumps(answers))


def questions(random_networks, only_lna):
    """Each network with its observed cells, `do`, the species asked about, and what it then was."""
    import symscm
    from symscm.queries.worlds import world_of
    from symscm.runtime.methods.lna.accuracy import gaussian_fitness
    from symscm.runtime.methods.protocol import LARGEST_ERROR
    from tests.calibration import PAPER_CASES, coupled_cells, random_network

    for name, (do, target) in PAPER_CASES.items():
        cells, truth = coupled_cells(symscm.load(name), do, 4000, 0, SETTLED)
        yield symscm.load(name), cells, do, target, truth[target].to_numpy()
    for seed in range(random_networks):
        network, target, _ = random_network(seed)
        worlds = (world_of(network, do) for do in ({}, {"dose": 0.25}))
        if only_lna and max(gaussian_fitness(world).error for world in worlds) > LARGEST_ERROR:
            continue
        cells, truth = coupled_cells(network, {"dose": 0.25}, 1500, seed, SETTLED)
        if seed % 5 < 3:
            shuffled = np.random.default_rng(seed).permutation(cells.columns)
            cells = cells[shuffled[: len(shuffled) // 2]]
        yield network, cells, {"dose": 0.25}, target, truth[target].to_numpy()


def main():
    import pandas as pd

    import symscm
    from symscm.queries.scoring import coverage, crps

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("random_networks", nargs="?", type=int, default=30)
    parser.add_argument("--lna", action="store_true")
    options = parser.parse_args()
    asked, truths, rows = {}, {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for network, cells, do, target, truth in questions(options.random_networks, options.lna):
            name = symscm.generate(network, folder).name
            asked[name] = {column: cells[column].to_numpy() for column in cells}, do, target
            truths[name] = truth
        Path(folder, "questions").write_bytes(pickle.dumps(asked))
        code = f"from benchmarks.standalone import Path, answer; answer(Path({folder!r}))"
        subprocess.run([sys.executable, "-c", code], check=True)
        answers = pickle.loads(Path(folder, "answers").read_bytes())
    for name, (method, draws) in answers.items():
        rows[name] = {"answered by": method}
        for model, values in draws.items():
            rows[name][f"{model} coverage"] = coverage(values, truths[name])
            rows[name][f"{model} crps"] = crps(values, truths[name])
    print(pd.DataFrame.from_dict(rows, "index").round(3).to_string())


if __name__ == "__main__":
    main()
