"""From the command line's text to the library's arguments."""

from __future__ import annotations

import contextlib
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import symscm
from symscm.runtime.errors import SymscmError
from symscm.runtime.interventions import Initial, Reservoir, Scale, Target

if TYPE_CHECKING:
    from symscm.network import Network


def number(text: str, entry: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise SymscmError(
            f"In {entry!r}, {text!r} is no number. Write it as in K3=25 or k=0.5."
        ) from None


def quantity(text: str, entry: str) -> float | str:
    """A number, or one with a unit such as 5nM, which the library reads."""
    has_unit = re.fullmatch(r"[-+.\deE]*[\d.] *[^\W\d_eE][\w/]*", text)
    return text if has_unit else number(text, entry)


def pairs(entries: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in entries:
        name, equals, value = (part.strip() for part in entry.partition("="))
        if not equals or not name:
            raise SymscmError(f"{entry!r} needs a name and a value, as in K3=25.")
        if name in found:
            raise SymscmError(f"{name} is given twice. Keep one.")
        found[name] = value
    return found


def numbers(entries: Iterable[str]) -> dict[str, float | str]:
    return {name: quantity(text, f"{name}={text}") for name, text in pairs(entries).items()}


def interventions(options: Namespace) -> list[tuple[str, Any]]:
    forms: dict[str, Any] = {
        "do": lambda value: value,
        "scale": Scale,
        "initial": Initial,
        "reservoir": Reservoir,
    }
    actions = [
        (name, form(x))
        for key, form in forms.items()
        for entry in vars(options)[key]
        for name, x in numbers([entry]).items()
    ]
    for entry in options.target:
        if "@" not in entry:
            raise SymscmError(f"{entry!r} needs the rate to change, as in K3=25@v_act_K3_E1.")
        actions += _values_or_targets([entry]).items()
    return actions + [(name, None) for name in vars(options).get("lift", ())]


def _values_or_targets(entries: Iterable[str]) -> dict[str, Any]:
    """NAME=X is a value, and NAME=X@RATE a Target."""
    actions: dict[str, Any] = {}
    for name, text in pairs(entries).items():
        value, at, rate = text.partition("@")
        amount = quantity(value, f"{name}={text}")
        actions[name] = Target(amount, rate.strip()) if at else amount
    return actions


def do(options: Namespace) -> dict[str, Any]:
    actions = interventions(options)
    pairs(f"{name}=" for name, _ in actions)  # refuses a name that is given twice
    return dict(actions)


def observation(options: Namespace, network: Network) -> dict[str, Any]:
    """The arguments observed, noise, given and prior."""
    noise = numbers(entry for entry in options.noise if "=" in entry)
    for entry in (entry for entry in options.noise if "=" not in entry):
        names = map(str, (*network.changing, *network.outputs))
        noise = dict.fromkeys(names, number(entry, "--noise")) | noise
    observed = options.observed or numbers(options.observe)
    question = {"observed": observed, "noise": noise, "given": _values_or_targets(options.given)}
    chances = {"rates": options.doubt_rates, "totals": options.doubt_totals}
    if stated := {kind: chance for kind, chance in chances.items() if chance is not None}:
        question["prior"] = symscm.Prior(**stated)
    return question


def in_units(result: Any, options: Namespace, network: Network) -> Any:
    if options.results_in == "molecules" and not options.labels:
        return result
    return symscm.in_units(network, result, options.results_in, options.labels)


def measurements(options: Namespace) -> dict[str, Any]:
    entries = [
        (entry.partition("="), log)
        for log, key in enumerate(("linear", "log"))
        for entry in vars(options)[key]
    ]
    return {
        column: symscm.Measurement(species or column, log=bool(log))
        for (column, _, species), log in entries
    }


@contextlib.contextmanager
def cluster(options: Namespace) -> Iterator[Any]:
    if not options.scheduler:
        yield None
        return
    try:
        from distributed import Client

        client = Client(options.scheduler, timeout=10)
    except ImportError:
        raise SymscmError("--scheduler needs Dask. Install symscm with its dask extra.") from None
    except (OSError, ValueError):
        raise SymscmError(
            f"No Dask scheduler answers at {options.scheduler}. Check the address."
        ) from None
    with client:
        yield client
