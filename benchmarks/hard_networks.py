"""Scores ``sample`` and ``counterfactual`` against an oracle, on seeded random hard networks.

python -m benchmarks.hard_networks [--seeds 0:200] [--method auto] [--kind bistable] [--cache DIR]
"""

from __future__ import annotations

import argparse
import hashlib
import math
import pickle
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import symscm
from benchmarks import oracle
from benchmarks.oracle import Model

LIMIT = 0.05  # on the Kolmogorov distance, beyond sampling error
KOLMOGOROV_95 = 1.36  # over the root of the number of draws
LARGEST_CHANGE = 4  # the factor by which an intervention may raise a rate


class Dice:
    """Random values with three digits, so that a network can be read and typed."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random

    def __call__(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return rounded(low * (high / low) ** self.random.random())

    def whole(self, low: int, high: int) -> int:
        return round(self(low, high))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def room(mean: float, fano: float = 1.0) -> int:
    """A bound that a species does not reach, even when an intervention raises its mean."""
    mean *= LARGEST_CHANGE
    return math.ceil(mean + 7 * math.sqrt(fano * mean) + 6 * fano)


def turnover(name: str, made: str, lost: str = "") -> list:
    return [({name: 1}, made), ({name: -1}, f"{lost}*{name}" if lost else name)]


def switching(name: str, on: str, off: str) -> list:
    return [({f"{name}_off": -1, name: 1}, on), ({name: -1, f"{name}_off": 1}, off)]


def gene(on: str, off: str, made: str, parameters: dict, bound: int, start: int = 0) -> Model:
    reactions = switching("G", f"{on}*G_off", f"{off}*G") + turnover("M", made)
    initial = {"G_off": int(not start), "G": int(bool(start)), "M": start}
    return Model(reactions, initial, {"G_off": 1, "G": 1, "M": bound}, parameters)


def two_stage(dice: Dice) -> Model:
    k, c, g = dice(0.3, 4), dice(0.5, 4), dice(0.5, 2)
    reactions = turnover("M", "k") + turnover("P", "c*M", "g")
    bounds = {"M": room(k), "P": room(k * c / g, 1 + c)}
    return Model(reactions, {"M": 0, "P": 0}, bounds, {"k": k, "c": c, "g": g}, 1 + 1 / g)


def pairing(dice: Dice) -> Model:
    k, c = dice(1, 20), dice(0.05, 2)
    reactions = [*turnover("X", "k"), ({"X": -2}, "c*X*(X - 1)")]
    return Model(reactions, {"X": 0}, {"X": room(k)}, {"k": k, "c": c})


def titration(dice: Dice, low: float = 2, high: float = 15) -> Model:
    a = dice(low, high)
    b, c = rounded(a * dice(0.6, 1.6)), rounded(dice(1, 30) / a)
    reactions = [*turnover("A", "a"), *turnover("B", "b"), ({"A": -1, "B": -1}, "c*A*B")]
    bounds = {"A": room(a), "B": room(b)}
    return Model(reactions, {"A": 0, "B": 0}, bounds, {"a": a, "b": b, "c": c}, 1.0)


def telegraph(dice: Dice) -> Model:
    parameters = {"on": dice(0.05, 3), "off": dice(0.1, 5), "k": dice(5, 40)}
    return gene("on", "off", "k*G", parameters, room(parameters["k"]))


def fixed_bursts(dice: Dice) -> Model:
    size, k, half = dice.whole(3, 20), dice(0.5, 8), dice(10, 100)
    made = dice.pick("k", f"k/(1 + (X/{half})^2)")
    reactions = [({"X": size}, made), ({"X": -1}, "g*X")]
    return Model(reactions, {"X": 0}, {"X": room(k * size, size)}, {"k": k, "g": 1.0}, 1.0)


def translation_bursts(dice: Dice) -> Model:
    k, g, size = dice(0.5, 10), dice(5, 20), dice(2, 12)
    reactions = turnover("M", "k", "g") + turnover("P", "c*M")
    bounds = {"M": room(k / g), "P": room(k * size, 2 * size)}
    parameters = {"k": k, "g": g, "c": rounded(size * g)}
    return Model(reactions, {"M": 0, "P": 0}, bounds, parameters, 1.2)


def threshold(dice: Dice) -> Model:
    k, high, g = dice(5, 100), dice(10, 80), dice(0.3, 2)
    level = round(k + dice.random.uniform(-2.5, 2.5) * k**0.5)
    made = f"piecewise(c, X > {level}, {dice.pick(0, rounded(high * g / 5))})"
    reactions = turnover("X", "k") + turnover("Y", made, "g")
    parameters = {"k": k, "c": rounded(high * g), "g": g}
    bounds = {"X": room(k), "Y": room(high)}
    return Model(reactions, {"X": 0, "Y": 0}, bounds, parameters, 1 + 1 / g)


def kink(dice: Dice) -> Model:
    k, c, base = dice(10, 100), dice(0.5, 4), dice(1, 20)
    level = round(k + dice.random.uniform(-1.5, 2) * k**0.5)
    made = dice.pick(f"base + c*max(X - {level}, 0)", f"base + c*max({level} - X, 0)")
    reactions = turnover("X", "k") + turnover("Y", made)
    bounds = {"X": room(k), "Y": room(base + c * k)}
    return Model(reactions, {"X": 0, "Y": 0}, bounds, {"k": k, "c": c, "base": base}, 2.0)


def queue(dice: Dice) -> Model:
    servers, load = dice.pick(1, 1, 3, 10), dice(0.4, 0.85)
    lost = "g" if servers == 1 else f"g*min(X, {servers})"
    parameters = {"k": rounded(10 * load), "g": rounded(10 / servers)}
    return Model([({"X": 1}, "k"), ({"X": -1}, lost)], {"X": 0}, {"X": 200}, parameters)


def ultrasensitive(dice: Dice) -> Model:
    total, half = dice.whole(30, 200), dice(0.5, 10)
    reactions = switching("X", f"a*X_off/({half} + X_off)", f"b*X/({half} + X)")
    parameters = {"a": rounded(total * dice(0.85, 1.15)), "b": float(total)}
    return Model(reactions, {"X_off": total, "X": 0}, {"X_off": total, "X": total}, parameters)


def schlogl(dice: Dice) -> Model:
    reactions = [
        ({"X": 1}, "0.15*X*(X - 1)"),
        ({"X": -1}, "0.0015*X*(X - 1)*(X - 2)"),
        *turnover("X", "k", "g"),
    ]
    parameters = {"k": dice(15, 25), "g": dice(3.3, 3.7)}
    return Model(reactions, {"X": dice.pick(0, 25, 80)}, {"X": 200}, parameters)


def self_activation(dice: Dice) -> Model:
    top = dice(20, 200)
    half, power = rounded(top * dice(0.45, 0.65)), dice.pick(4, 6, 8)
    reactions = turnover("X", f"s + k*X^{power}/(X^{power} + {half}^{power})")
    start = round(dice.pick(0, half, top))
    parameters = {"s": rounded(top * dice(0.03, 0.25)), "k": top}
    return Model(reactions, {"X": start}, {"X": room(1.25 * top)}, parameters)


def self_activating_gene(dice: Dice) -> Model:
    parameters = {"leak": dice(0.001, 0.1), "c": dice(0.1, 1), "k": dice(5, 25)}
    return gene("(leak + c*M)", "1", "k*G", parameters, room(parameters["k"]), dice.pick(0, 20))


def toggle(dice: Dice) -> Model:
    top = dice.pick(dice(6, 14), dice(25, 45))
    half = rounded(top / dice(2.5, 6))
    reactions = turnover("U", f"a/(1 + (V/{half})^2)") + turnover("V", f"b/(1 + (U/{half})^2)")
    parameters = {"a": top, "b": rounded(top * dice(0.85, 1.15))}
    bounds = dict.fromkeys("UV", room(top / 2.5))
    return Model(reactions, {"U": dice.pick(0, 1, 4), "V": 0}, bounds, parameters)


def epidemic(dice: Dice) -> Model:
    total, first = dice.whole(20, 250), dice.pick(1, 1, 2, 5)
    reactions = [({"S": -1, "I": 1}, f"b*S*I/{total}"), ({"I": -1, "S": 1}, "g*I")]
    initial, parameters = {"S": total - first, "I": first}, {"b": dice(1.3, 4), "g": 1.0}
    return Model(reactions, initial, {"S": total, "I": total}, parameters)


def population(dice: Dice) -> Model:
    """Logistic growth, perhaps with an Allee effect or with rare immigrants."""
    size = dice(15, 120)
    made = dice.pick("b*X", "b*X", f"b*X^2/({rounded(size / 12)} + X)", "0.02 + b*X")
    reactions = turnover("X", made, f"(g + X/{size})")
    parameters = {"b": dice(1.6, 3), "g": 1.0}
    return Model(reactions, {"X": dice.pick(1, 3, 10)}, {"X": room(3 * size, 3)}, parameters)


def fast_promoter(dice: Dice) -> Model:
    pace, half = dice(1e2, 1e5), dice(2, 30)
    parameters = {"on": pace, "off": rounded(pace * dice(0.3, 3)), "k": dice(5, 40)}
    off = dice.pick("off", f"off*M/{half}")
    return gene("on", off, "k*G", parameters, room(parameters["k"]))


def fast_parent(dice: Dice) -> Model:
    pace, mean, size = dice(10, 60), dice(1, 12), dice(10, 100)
    made = dice.pick("c*X", f"c*X^2/{rounded(mean + 1)}", f"{rounded(2 * mean)}*c*X/({mean} + X)")
    reactions = turnover("X", "k", str(pace)) + turnover("Y", made)
    parameters = {"k": rounded(pace * mean), "c": rounded(size / mean)}
    bounds = {"X": room(mean), "Y": room(LARGEST_CHANGE * size)}
    return Model(reactions, {"X": 0, "Y": 0}, bounds, parameters, 1.1)


def cascade(dice: Dice) -> Model:
    """Two or three tiers, with an inhibition of the first by the last in some."""
    names, reactions, initial, bounds, parameters = "ABC"[: dice.pick(2, 3)], [], {}, {}, {}
    totals = [dice.whole(20, 300) for _ in names]
    for at, (name, total) in enumerate(zip(names, totals, strict=True)):
        pace, drive, brake = dice(0.5, 2), "", ""
        if at:
            drive = f"*({names[at - 1]}/{totals[at - 1] / 2})^{dice.pick(1, 1, 2)}"
        elif dice.pick(False, True):
            brake = f"*(0.5 + {names[-1]}/{totals[-1]})"
        reactions += switching(name, f"on_{name}*{name}_off{drive}", f"off_{name}*{name}{brake}")
        parameters |= {f"on_{name}": rounded(pace * dice(0.2, 4)), f"off_{name}": pace}
        initial |= {f"{name}_off": total, name: 0}
        bounds |= {f"{name}_off": total, name: total}
    return Model(reactions, initial, bounds, parameters, 2.0)


def hill(dice: Dice) -> Model:
    """A steep response, or a negative feedback loop, at tens to hundreds of molecules."""
    k, top, power, g = dice(15, 300), dice(30, 400), dice.pick(2, 4, 8), dice(0.5, 2)
    half = rounded(k * dice(0.7, 1.4))
    source = dice.pick("k", f"2*k/(1 + Y/{rounded(top / 2)})")
    response = f"c*X^{power}/(X^{power} + {half}^{power})"
    reactions = turnover("X", source) + turnover("Y", response, "g")
    bounds = {"X": room(2 * k), "Y": room(top)}
    parameters = {"k": k, "c": rounded(top * g), "g": g}
    return Model(reactions, {"X": 0, "Y": 0}, bounds, parameters, 1 + 1 / g)


def expression(dice: Dice) -> Model:
    k, g, size = dice(8, 60), dice(1, 4), dice(40, 400)
    reactions = turnover("M", "k", "g") + turnover("P", "c*M")
    parameters = {"k": rounded(k * g), "g": g, "c": rounded(size / k)}
    bounds = {"M": room(k), "P": room(size, 1 + size / k)}
    return Model(reactions, {"M": 0, "P": 0}, bounds, parameters, 1 + 1 / g)


def weak_titration(dice: Dice) -> Model:
    return titration(dice, 40, 400)


KINDS: dict[str, list[Callable[[Dice], Model]]] = {
    "few copies": [two_stage, pairing, titration],
    "bursts": [telegraph, fixed_bursts, translation_bursts],
    "thresholds": [threshold, kink, queue, ultrasensitive],
    "bistable": [schlogl, self_activation, self_activating_gene, toggle],
    "extinction": [epidemic, population],
    "stiff": [fast_promoter, fast_parent],
    "smooth": [cascade, hill, expression, weak_titration],
}
ROTATION = [*KINDS, "smooth"]


@dataclass(frozen=True)
class Case:
    """A network, a question about it, and the oracle's answer."""

    family: str
    model: Model
    do: dict[str, float]
    truth: oracle.Answer

    @property
    def antimony(self) -> str:
        def side(change: dict[str, int], sign: int) -> str:
            terms = (f"{step * sign} {name}" for name, step in change.items() if step * sign > 0)
            return " + ".join(term.removeprefix("1 ") for term in terms)

        model = self.model
        lines = [f"{side(step, -1)} => {side(step, 1)}; {rate}" for step, rate in model.reactions]
        values = (f"{name} = {value}" for name, value in (model.initial | model.parameters).items())
        return "\n".join([*lines, "; ".join(values)])


def intervention(model: Model, dice: Dice) -> dict[str, float]:
    """A large, moderate or tiny change of one parameter, or a hold of an upstream species."""
    if list(model.initial) in (["X", "Y"], ["M", "P"]) and dice.pick(True, False, False, False):
        name = next(iter(model.initial))
        return {name: max(round(model.bounds[name] / LARGEST_CHANGE * dice(0.3, 0.9)), 1)}
    name = dice.pick(*model.parameters)
    factor = dice.pick(dice(2, LARGEST_CHANGE), dice(1.15, 2), 1 + dice(0.005, 0.08))
    return {name: float(f"{model.parameters[name] * factor ** dice.pick(-1, 1):.5g}")}


def measured_species(model: Model, dice: Dice) -> list[str]:
    """All of them in half the cases, then one of them, and sometimes none."""
    free = [name for name in model.initial if not name.endswith("_off") and name != "S"]
    return dice.pick(*[free] * 4, *[[dice.pick(*free)]] * 3, [])


def random_case(seed: int) -> Case:
    """The seed fixes the family. What the oracle cannot answer is drawn again."""
    turn, place = divmod(seed, len(ROTATION))
    families = KINDS[ROTATION[place]]
    family, dice = families[(turn + place) % len(families)], Dice(np.random.default_rng(seed))
    while True:
        model = family(dice)
        do, measured = intervention(model, dice), measured_species(model, dice)
        try:
            return Case(family.__name__, model, do, oracle.answer(model, do, measured, dice.random))
        except oracle.Unsuitable:
            continue


def cached_case(seed: int, folder: Path) -> Case:
    """An edit of the oracle or of the networks starts a new cache."""
    generator = Path(__file__).read_text().partition("def cached_case")[0]
    version = hashlib.sha256((generator + Path(oracle.__file__).read_text()).encode()).hexdigest()
    path = folder / f"{seed}-{version[:8]}.pickle"
    if not path.exists():
        path.write_bytes(pickle.dumps(vars(random_case(seed))))
    return Case(**pickle.loads(path.read_bytes()))


def sampled(network: symscm.Network, case: Case, draws: int, method: str, seed: int):
    cells = symscm.sample(network, draws, method=method, seed=seed)
    return cells.attrs["method"], case.truth.equilibrium, cells


def counterfactual(network: symscm.Network, case: Case, draws: int, method: str, seed: int):
    answer = symscm.counterfactual(network, case.truth.observed, case.do, draws, method, seed)
    columns = {name: answer.samples[name] for name in case.model.initial}
    columns |= {f"effect on {name}": answer.effect[name] for name in case.model.initial}
    return answer.method, case.truth.counterfactual, columns


def score(query: Callable, network: symscm.Network, case: Case, draws: int, method: str, seed: int):
    """The query's outcome, and its worst distance beyond sampling error."""
    began = time.process_time()
    try:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", symscm.SymscmWarning)
            used, laws, columns = query(network, case, draws, method, seed)
    except Exception as error:  # a crash is one more result of the benchmark
        outcome = "refused" if isinstance(error, symscm.SymscmError) else "crashed"
        seconds = time.process_time() - began
        return {"outcome": outcome, "method": "", "seconds": seconds, "detail": repr(error)}
    seconds, excess = time.process_time() - began, {}
    columns = {name: np.ravel(columns[name]) for name in laws}
    for name, law in laws.items():
        allowance = math.hypot(KOLMOGOROV_95 / math.sqrt(draws), law.error)
        excess[name] = max(law.distance(columns[name]) - allowance, 0.0)
    worst = max(excess, key=excess.__getitem__)
    found = f"{columns[worst].mean():.4g} sd {columns[worst].std():.3g}"
    return {
        "outcome": "right" if excess[worst] <= LIMIT else "wrong",
        "method": used,
        "seconds": seconds,
        "excess": excess[worst],
        "warned": bool(warned),
        "detail": f"{worst} is {found}, and should be {laws[worst]}",
    }


def results(seeds, method: str, draws: int, cache: Path, scratch: Path, verbose: bool):
    for seed in seeds:
        case, kind = cached_case(seed, cache), ROTATION[seed % len(ROTATION)]
        (path := scratch / f"hard_{seed}.ant").write_text(case.antimony)
        network = symscm.load(path)
        for query, label in ((sampled, "sample"), (counterfactual, "counterfactual")):
            row = score(query, network, case, draws, method, seed)
            if verbose or row["outcome"] != "right":
                print(
                    f"{seed} {case.family}, {label}: {row['outcome']} by {row['method'] or method} "
                    f"in {row['seconds']:.2f} s, {row.get('excess', 0):.3f} off; {row['detail']}",
                    flush=True,
                )
            yield {"seed": seed, "kind": kind, "family": case.family, "query": label} | row


def report(table: pd.DataFrame) -> None:
    outcomes = ["right", "wrong", "refused", "crashed"]
    table = table.assign(**{name: table["outcome"] == name for name in outcomes})
    for keys in (["query", "kind"], ["query", "method"], ["query"]):
        groups = table.groupby(keys)
        figures = groups.agg(
            warned=("warned", "sum"),
            worst=("excess", "max"),
            median_s=("seconds", "median"),
            most_s=("seconds", "max"),
        )
        print(f"\n{groups[outcomes].sum().join(figures).round(3).to_string()}")


def seed_list(text: str) -> list[int]:
    """Such as "0:200" or "3,17,40:48"."""
    ranges = ([int(end) for end in part.split(":")] for part in text.split(","))
    return [seed for ends in ranges for seed in (range(*ends) if len(ends) > 1 else ends)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_list, default="0:200", help=seed_list.__doc__)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--kind", choices=list(KINDS))
    parser.add_argument("--draws", type=int, default=4000)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the oracle's laws")
    parser.add_argument("--verbose", action="store_true", help="print right answers too")
    parser.add_argument("--show", action="store_true", help="print the cases, and ask nothing")
    options = parser.parse_args(arguments)
    seeds = [s for s in options.seeds if options.kind in (None, ROTATION[s % len(ROTATION)])]
    with tempfile.TemporaryDirectory() as folder:
        cache = options.cache or Path(folder)
        cache.mkdir(parents=True, exist_ok=True)
        if options.show:
            for seed in seeds:
                case = cached_case(seed, cache)
                print(f"// {seed} {case.family}: seen {case.truth.observed}, do {case.do}")
                print(case.antimony, flush=True)
            return
        rows = results(seeds, options.method, options.draws, cache, Path(folder), options.verbose)
        columns = ["seed", "kind", "query", "outcome", "method", "seconds", "excess", "warned"]
        report(pd.DataFrame(rows).reindex(columns=columns))


if __name__ == "__main__":
    main()
