"""The deterministic solver beside libRoadRunner, at equal accuracy, on one core.

Each model is followed to time 100 and recorded at 101 times, through ``symscm.simulate``. The cells
of an ensemble differ in their initial amounts by 25%. An error is the largest over species, times
and a few cells, relative to the species' peak, against libRoadRunner at a tolerance of 1e-12.
libRoadRunner is timed at the loosest tolerance at which its error is no more than ours.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import symscm
from tests.corpora import CORPORA

# Drawn by `--draw 0` after the solver had been tuned, which was on TUNED_ON alone.
MODELS = (183, 256, 209, 1017, 63, 331, 571, 623, 315, 637)
TUNED_ON = (10, 48, 9, 93, 220)
SIXTY_SPECIES = (220, 153)  # one is smooth, and the other has 21 events
SIZE_CLASSES = (5, 8, 12, 17, 24, 36, 101)
TIMES = np.linspace(0, 100, 101)
CELLS, CHECKED_CELLS = 64, 4
PEER_TOLERANCES = 10.0 ** -np.arange(3, 11.1, 0.25)
FIRST_PATH = (
    "import sys, numpy, symscm; "
    "symscm.simulate(symscm.load(sys.argv[1], 1), numpy.linspace(0, 100, 101), method='ode')"
)


def path_of(number):
    return next(CORPORA.glob(f"biomodels*/BIOMD{number:010d}.xml"))


def draw(seed, count=10):
    """Models of 5 to 100 species, taken in turn from each class of size, that both solvers follow."""
    numbers = sorted({int(path.stem[5:]) for path in CORPORA.glob("biomodels*/BIOMD*.xml")})
    classes = [[] for _ in SIZE_CLASSES[1:]]
    for number in np.random.default_rng(seed).permutation(numbers).tolist():
        size = path_of(number).read_text("utf-8").count("<species ")
        if SIZE_CLASSES[0] <= size < SIZE_CLASSES[-1] and number not in TUNED_ON:
            classes[np.searchsorted(SIZE_CLASSES, size, side="right") - 1].append(number)
    chosen = []
    while len(chosen) < count:
        number = classes[-1 - len(chosen) % len(classes)].pop()
        try:
            if len(Case(number).names) >= SIZE_CLASSES[0]:
                chosen.append(number)
        except (symscm.SymscmError, RuntimeError) as error:
            print(f"BioModel {number} is left out: {error}", file=sys.stderr)
    return chosen


def milliseconds(work, seconds=0.3):
    """The least processor time of one call, of at least five."""
    timings = []
    while len(timings) < 5 or sum(timings) < seconds:
        began = time.process_time()
        work()
        timings.append(time.process_time() - began)
    return 1e3 * min(timings)


class Case:
    """One model in both solvers."""

    def __init__(self, number):
        import roadrunner

        roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
        self.network = symscm.load(path_of(number), molecules_per_unit=1)
        self.peer = roadrunner.RoadRunner(str(path_of(number)))
        self.peer.integrator.maximum_num_steps = 10**6
        floating = self.peer.model.getFloatingSpeciesIds()
        initial = {s.name: self.network.values[s] for s in self.network.changing}
        self.names = [name for name in floating if name in initial]
        self.places = np.array([floating.index(name) for name in self.names], np.int32)
        self.peer.timeCourseSelections = self.names
        factors = np.random.default_rng(0).lognormal(0, 0.25, (CELLS, len(self.names)))
        self.starts = factors * [initial[name] for name in self.names]
        # A plain reset keeps what events have set, and the peer's parameters follow no new amounts.
        self.reset = self.peer.resetAll if self.network.events else self.peer.reset
        defined = (s for s, x in self.network.parameters.items() if x.has(*self.network.changing))
        self.unvaried = {symbol.name: self.network.values[symbol] for symbol in defined}
        self.reference = self.theirs(CHECKED_CELLS, 1e-12)

    def ours(self, cells, **options):
        columns = zip(self.names, self.starts[:cells].T, strict=True)
        do = {name: symscm.Initial(column) for name, column in columns if column.any()}
        do |= self.unvaried
        return symscm.simulate(
            self.network, TIMES, cells, do=do, method="ode", threads=1, **options
        )

    def theirs(self, cells, tolerance):
        self.peer.integrator.relative_tolerance = tolerance
        self.peer.integrator.absolute_tolerance = 1e-3 * tolerance
        paths = []
        for start in self.starts[:cells]:
            self.reset()
            self.peer.model.setFloatingSpeciesAmounts(self.places, start)
            paths.append(np.array(self.peer.simulate(0, TIMES[-1], len(TIMES))))
        return np.array(paths)

    def error(self, paths):
        peaks = abs(self.reference).max(1, keepdims=True)
        return (abs(paths - self.reference) / (peaks + 1e-6 * peaks.max())).max()

    def matching_tolerance(self, error):
        for tolerance in PEER_TOLERANCES:
            try:
                if self.error(self.theirs(CHECKED_CELLS, tolerance)) <= error:
                    break
            except RuntimeError:  # too loose for this model
                continue
        return tolerance

    def compare(self, **options):
        paths = self.ours(CHECKED_CELLS, **options)
        error = self.error(np.stack([paths[name] for name in self.names], -1))
        tolerance = self.matching_tolerance(error)
        return {
            "species": len(self.names),
            "error": error,
            "peer's tolerance": tolerance,
            "ms a cell": milliseconds(lambda: self.ours(CELLS, **options)) / CELLS,
            "peer's": milliseconds(lambda: self.theirs(CELLS, tolerance)) / CELLS,
            "ms for one path": milliseconds(
                lambda: symscm.simulate(self.network, TIMES, method="ode", **options)
            ),
        }


def first_path_seconds(number):
    """From starting Python to the first path, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        command = [sys.executable, "-c", FIRST_PATH, str(path_of(number))]
        subprocess.run(command, env=os.environ | {"SYMSCM_CACHE": cache}, check=True)
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=int, default=MODELS, help="BioModels numbers")
    parser.add_argument("--draw", type=int, metavar="SEED", help="draw ten other models")
    parser.add_argument("--tolerance", type=float, help="ours; by default that of simulate")
    parser.add_argument("--warm", action="store_true", help="leave out the first paths")
    arguments = parser.parse_args()
    options = {"tolerance": arguments.tolerance} if arguments.tolerance else {}
    models = arguments.models if arguments.draw is None else draw(arguments.draw)
    table = pd.DataFrame({number: Case(number).compare(**options) for number in models}).T
    table["speed-up"] = table["peer's"] / table["ms a cell"]
    table["ms over the peer"] = table["ms for one path"] - table["peer's"]
    print(table.to_string(float_format="{:.3g}".format))
    print(f"Ensembles of {CELLS}: {np.exp(np.log(table['speed-up']).mean()):.1f} times as fast")
    print(f"One warm path: at most {table['ms over the peer'].max():.2f} ms over the peer")
    for number in () if arguments.warm else SIXTY_SPECIES:
        print(f"First path of BioModel {number}, empty cache: {first_path_seconds(number):.1f} s")


if __name__ == "__main__":
    main()
