"""Seconds for each command and library call, cold and warm, on three sizes of network."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import symscm
from benchmarks.networks import random_switches

SIZES = (5, 25, 250)  # proteins, with three reactions each
COMMANDS = {
    "derive": "",
    "generate": "",
    "equilibrium": "",
    "simulate": "--until 10 --runs 10 --species X4 -o out.csv",
    "sample": "-o out.csv",
    "counterfactual": "--observe X4=50 --do X0=20",
    "causation": "--do X0=20 --on X4 --below 40",
    "mediation": "--do X0=20 --through X1 --on X4",
    "rank": "--on X4 --do X0=20 --do X1=20",
    "identify": "--of X0 --on X4 --data cells.csv",
    "fit": "--data cells.csv",
    "check": "--data cells.csv",
    "validate": "",
    "report": "",
}
CALLS = {
    "derive": lambda network: symscm.derive(network),
    "generate": lambda network: symscm.generate(network),
    "equilibrium": lambda network: symscm.equilibrium(network),
    "simulate": lambda network: symscm.simulate(network, np.linspace(0, 10, 101), 10),
    "sample": lambda network: symscm.sample(network, 1000),
    "counterfactual": lambda network: symscm.counterfactual(network, {"X4": 50}, {"X0": 20}),
    "causation": lambda network: symscm.causation(network, {"X0": 20}, "X4", below=40),
    "mediation": lambda network: symscm.mediation(network, {"X0": 20}, "X1", "X4"),
    "rank": lambda network: symscm.rank(network, "X4", [{"X0": 20}, {"X1": 20}]),
    "identify": lambda network: symscm.identify(network, "X0", "X4", data="cells.csv"),
    "fit": lambda network: symscm.fit(network, "cells.csv"),
    "check": lambda network: symscm.check(network, "cells.csv"),
    "validate": lambda network: symscm.validate(network),
    "report": lambda network: symscm.report(network),
}


def process(arguments, folder, cache):
    """The seconds that a new process takes, with a star if it refuses, and what it prints."""
    began = time.perf_counter()
    environment = os.environ | {
        "SYMSCM_CACHE": str(cache),
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    return f"{time.perf_counter() - began:.1f}{'*' * bool(done.returncode)}", done.stdout


def repeated_call(name):
    """In a process of its own: the seconds of a second call."""
    warnings.simplefilter("ignore")
    network = symscm.load("model.xml")
    CALLS[name](network)
    began = time.perf_counter()
    CALLS[name](network)
    print(f"{time.perf_counter() - began:.3f}")


def measure(size, names, scratch):
    network, folder = random_switches(size, seed=size), scratch / str(size)
    folder.mkdir()
    symscm.save(network, folder / "model.xml")
    symscm.sample(network, 1000, method="lna", seed=0)[
        [pool.name for pool in network.pools]
    ].to_csv(folder / "cells.csv", index=False)
    for name in names:
        command = ["-m", "symscm", name, "model.xml", *COMMANDS[name].split()]
        cold, cached = (process(command, folder, folder / name)[0] for _ in range(2))
        call = ["-m", "benchmarks.timings", "--call", name]
        again = "*" if "*" in cached else process(call, folder, folder / name)[1].strip()
        print(size, name, cold, cached, again, file=sys.stderr)
        yield name, f"{cold} / {cached} / {again}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(COMMANDS))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        return repeated_call(options.call)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        table = pd.DataFrame(
            {size: dict(measure(size, options.names, scratch)) for size in options.sizes}
        )
        print(
            "Command with an empty cache / command again / library call again. A star is a refusal."
        )
        print(table.to_string())
        print("--help:", process(["-m", "symscm", "--help"], scratch, scratch / "help")[0])
        print(
            "generate igf:",
            process(["-m", "symscm", "generate", "igf"], scratch, scratch / "igf")[0],
        )
        built = (
            "import symscm; from benchmarks.networks import random_switches as r; "
            "symscm.generate(r(1000))"
        )
        print(
            "Build and generate 1,000 pools:", process(["-c", built], scratch, scratch / "built")[0]
        )
        for model in ("igf", "random300"):
            path = Path(__file__).resolve().parents[2] / "shared" / "networks" / f"{model}.ant"
            first = f"import symscm; symscm.simulate(symscm.load({str(path)!r}), [1])"
            print(
                f"{model}.ant to a first result, cold and cached:",
                *(process(["-c", first], scratch, scratch / f"{model}.ant")[0] for _ in range(2)),
            )


if __name__ == "__main__":
    main()
