"""Events a second on one core, side by side. Every simulator records all species at 101 times."""

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import sympy

import symscm
from benchmarks import networks

WORK = {
    "mapk": (lambda: networks.shared("mapk"), 100),
    "igf": (lambda: networks.shared("igf"), 100),
    "vilar": (lambda: networks.shared("vilar"), 200),
    "sir": (lambda: networks.shared("sir"), 250),
    "random30": (lambda: networks.shared("random30"), 20),
    "random300": (lambda: networks.shared("random300"), 20),
    "random3000": (lambda: networks.random_switches(3000), 10),
    "michaelis_menten": (networks.michaelis_menten, 100),
    "hill": (networks.hill, 100),
    "one long igf run": (lambda: networks.shared("igf"), 20_000),
    "one long random30 run": (lambda: networks.shared("random30"), 1000),
}
SECONDS = 0.5  # for one timing


def numeric_laws(network):
    constants = {s: network.values[s] for s in (*network.parameters, *network.inputs)}
    return [reaction.rate.xreplace(constants) for reaction in network.reactions]


def as_mass_action(reaction, law):
    """Its constant, reactants and products, with each catalyst on both sides; or None."""
    constant, rest = (sympy.S.One * law).as_coeff_Mul()
    factors = [] if rest == 1 else sympy.Mul.make_args(rest)
    if not all(factor.is_Symbol for factor in factors):
        return None
    products = {s: (s in factors) + reaction.change.get(s, 0) for s in {*factors, *reaction.change}}
    return (
        float(constant),
        [s.name for s in factors],
        [s.name for s, n in products.items() for _ in range(n)],
    )


def side(table):
    return [species.name for species, count in table.items() for _ in range(count)]


def one_at_a_time(run):
    """A peer's function of a seed, as a function of a number of runs."""
    seeds = itertools.count(1)
    return lambda runs: [run(next(seeds)) for _ in range(runs)]


def rebop(network, until, sbml, sparse):
    import rebop

    model = rebop.Gillespie()
    for reaction, law in zip(network.reactions, numeric_laws(network), strict=True):
        general = str(law).replace("**", "^"), side(reaction.reactants), side(reaction.products)
        model.add_reaction(*(as_mass_action(reaction, law) or general))
    start = {s.name: int(network.values[s]) for s in network.changing}
    return one_at_a_time(lambda seed: model.run(start, until, 100, rng=seed, sparse=sparse))


def bngsim(network, until, sbml):
    import bngsim

    simulator = bngsim.Simulator(bngsim.Model.from_sbml(str(sbml)), method="ssa")
    return lambda runs: simulator.run_replicates(runs, (0, until), 101, seed=1, num_processors=1)


def roadrunner(network, until, sbml):
    import roadrunner

    model = roadrunner.RoadRunner(str(sbml))
    model.integrator = "gillespie"
    model.integrator.variable_step_size = False
    return one_at_a_time(lambda seed: (model.reset(), model.simulate(0, until, 101)))


def copasi(network, until, sbml):
    import basico

    model = basico.load_model(str(sbml))
    options = {
        "duration": until,
        "intervals": 100,
        "method": "directMethod",
        "max_steps": 2**31 - 1,
        "use_numbers": True,
    }
    return one_at_a_time(lambda seed: basico.run_time_course(model=model, **options))


def gillespy2(network, until, sbml):
    import gillespy2

    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)  # it runs scons by name
    model = gillespy2.Model()
    model.add_species([gillespy2.Species(s.name, int(network.values[s])) for s in network.changing])
    for reaction, law in zip(network.reactions, numeric_laws(network), strict=True):
        sides = [
            {s.name: int(n) for s, n in table.items() if s in network.changing}
            for table in (reaction.reactants, reaction.products)
        ]
        model.add_reaction(gillespy2.Reaction(reaction.name, *sides, propensity_function=str(law)))
    model.timespan(np.linspace(0, until, 101))
    solver = gillespy2.SSACSolver(model)
    return lambda runs: solver.run(number_of_trajectories=runs)


PEERS = {
    "rebop dense": lambda *work: rebop(*work, sparse=False),
    "rebop sparse": lambda *work: rebop(*work, sparse=True),
    "bngsim": bngsim,
    "GillesPy2": gillespy2,
    "libRoadRunner": roadrunner,
    "COPASI": copasi,
}


def seconds_for_a_run(simulate, single, compiles=False):
    """The best of three timings, each of about SECONDS."""

    def timed(runs):
        began = time.perf_counter()
        simulate(runs)
        return (time.perf_counter() - began) / runs

    if (first := timed(1)) > 8 * SECONDS and not compiles:
        return first
    # Twice, since one disturbed timing would stop at a batch that leaves lanes or threads idle.
    runs = 1
    while (each := min(timed(runs), timed(runs))) * runs < SECONDS / 2 and not single:
        runs *= 4
    runs = 1 if single else max(2, round(SECONDS / each))
    return each if each > 3 * SECONDS else min(timed(runs) for _ in range(3))


def measure(label, peers):
    build, until = WORK[label]
    network, times, single = build(), np.linspace(0, until, 101), label.startswith("one")
    events = np.mean(
        [len(symscm.events(network, until, 0, run=run)) for run in range(1 if single else 20)]
    )
    ours = {
        "symscm": lambda runs: symscm.simulate(network, times, runs, 0, threads=1),
        "two threads": lambda runs: symscm.simulate(network, times, runs, 0, threads=2),
        "twins": lambda runs: symscm.twins(
            network, times, {next(iter(network.parameters)): symscm.Scale(0.8)}, runs, 0, threads=1
        ),
    }
    row = {
        name: events / seconds_for_a_run(run, single, compiles=True) / 1e6
        for name, run in ours.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        sbml = symscm.save(network, Path(folder) / "model.xml")
        # The others visit every reaction at every event, and take minutes on large or long work.
        for name in (
            name
            for name in peers
            if len(network.reactions) < 500 and not single or name in list(PEERS)[1:3]
        ):
            row[name] = events / seconds_for_a_run(PEERS[name](network, until, sbml), single) / 1e6
    print(label, {name: round(float(rate), 2) for name, rate in row.items()}, file=sys.stderr)
    return row


# Runs in a checkout, and answers each line "label,kind,runs" with the processor's seconds.
TIMER = """
import functools, sys, time, numpy, symscm
from benchmarks.simulators import WORK
network_of = functools.cache(lambda label: WORK[label][0]())
for line in sys.stdin:
    label, kind, runs = line.split(",")
    network, times = network_of(label), numpy.linspace(0, WORK[label][1], 101)
    do = {next(iter(network.parameters)): symscm.Scale(0.8)}
    began = time.process_time()
    if kind == "twins":
        symscm.twins(network, times, do, int(runs), 0, threads=1)
    else:
        symscm.simulate(network, times, int(runs), 0, threads=1)
    print(time.process_time() - began, flush=True)
"""


@contextlib.contextmanager
def timer_in(checkout):
    """A function that times some work in a process of that checkout, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "symscm_templates").symlink_to(checkout / "templates")
        paths = {"PYTHONPATH": f"{checkout}{os.pathsep}{folder}", "SYMSCM_CACHE": f"{folder}/cache"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", TIMER]
        with subprocess.Popen(command, cwd=checkout, env=os.environ | paths, **pipes) as process:

            def seconds(*work):
                print(*work, sep=",", file=process.stdin, flush=True)
                return float(process.stdout.readline())

            yield seconds


def compare(labels, other):
    """Our time as a multiple of another checkout's. It is the median of nine turns of each."""
    rows = {}
    with timer_in(Path(__file__).parents[1]) as ours, timer_in(other.resolve()) as theirs:
        for label in labels:
            row = rows[label] = {}
            for kind in ("simulate", "twins"):
                runs = (
                    1 if label.startswith(("one", "random300")) else 32
                )  # enough to fill the lanes
                first = [seconds(label, kind, runs) for seconds in (ours, theirs)]
                if kind == "simulate":
                    row["first call, ours (s)"], row["theirs (s)"] = first
                if runs > 1:
                    runs *= max(1, round(SECONDS / 5 / theirs(label, kind, runs)))
                turns = [
                    [seconds(label, kind, runs) for seconds in (ours, theirs)] for _ in range(9)
                ]
                row[kind] = np.median(np.divide(*np.transpose(turns)))
            print(label, {name: round(float(x), 2) for name, x in row.items()}, file=sys.stderr)
    print(f"Processor time as a multiple of that of {other}. Under 1 is faster.")
    print(pd.DataFrame(rows).T.round(2).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=list(WORK))
    parser.add_argument("--peers", nargs="*", default=list(PEERS))
    parser.add_argument("--against", type=Path, help="time another checkout of symscm instead")
    options = parser.parse_args()
    if options.against:
        return compare(options.work, options.against)
    table = pd.DataFrame({label: measure(label, options.peers) for label in options.work}).T
    table["lead"] = table["symscm"] / table.reindex(columns=list(PEERS)[:3]).max(axis=1)
    table["two threads"] /= table["symscm"]
    table["twins"] = table["symscm"] / table["twins"]
    print(
        "Million events a second. The lead is over the faster of rebop and bngsim; twins is a cost."
    )
    print(table.round(2).to_string())
    if set(list(WORK)[:4]) <= set(table.index):
        print(
            "Geometric mean lead on mapk, igf, vilar and sir: "
            f"{np.exp(np.log(table['lead'][list(WORK)[:4]]).mean()):.1f}"
        )


if __name__ == "__main__":
    main()
