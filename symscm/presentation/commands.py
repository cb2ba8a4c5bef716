"""What each command does."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from typing import Any

import numpy as np

import symscm
from symscm.network import Network
from symscm.presentation import arguments
from symscm.presentation.output import check_destinations, save_figure, show, write_file
from symscm.runtime.errors import SymscmError, check_count


def run(options: Namespace) -> None:
    check_destinations(options)
    network = symscm.load(options.model, options.molecules_per_unit)
    globals()[options.command](network, options)


def generate(network: Network, options: Namespace) -> None:
    print(symscm.generate(network, options.output))


def derive(network: Network, options: Namespace) -> None:
    derivation = symscm.derive(network)
    if options.json:
        tables = {"theta": derivation.theta, "mean": derivation.mean}
        text = json.dumps(
            {
                key: {s.name: str(formula) for s, formula in table.items()}
                for key, table in tables.items()
            }
        )
    else:
        text = (
            derivation.latex(not options.fragment)
            if options.latex or options.fragment
            else str(derivation)
        )
    if options.output:
        write_file(options.output, text.encode())
    else:
        print(text)


def equilibrium(network: Network, options: Namespace) -> None:
    amounts = symscm.equilibrium(network, arguments.do(options))
    show(amounts.rename_axis("species").to_frame(), options, notes=amounts.attrs["notes"])


def simulate(network: Network, options: Namespace) -> None:
    do = arguments.do(options)
    if options.events:
        if (
            options.runs != 1
            or options.method != "ssa"
            or any(vars(options)[key] for key in ("summary", "sweep", "plot", "start", "species"))
        ):
            raise SymscmError(
                "--events lists one exact run. Combine it only with --until, --seed and "
                "interventions."
            )
        return show(symscm.events(network, options.until, options.seed, do), options)
    if options.sweep and options.plot:
        raise SymscmError("--plot draws one condition. Use --do instead of --sweep.")
    check_count("--points", options.points)
    times = np.linspace(0, options.until, options.points) if options.points > 1 else [options.until]
    keys = ("runs", "seed", "method", "threads", "species", "start", "summary")
    over = {
        name: [arguments.number(x, text) for x in text.split(",")]
        for name, text in arguments.pairs(options.sweep).items()
    }
    with arguments.cluster(options) as executor:
        shared: dict[str, Any] = {key: vars(options)[key] for key in keys} | {
            "do": do,
            "executor": executor,
        }
        paths = (
            symscm.sweep(network, over, times, **shared)
            if over
            else symscm.simulate(network, times, **shared)
        )
    if options.plot:
        save_figure(symscm.plot_trajectories(paths, options.species), options.plot)
    show(paths.to_dataframe(), options)


def sample(network: Network, options: Namespace) -> None:
    with arguments.cluster(options) as executor:
        cells = symscm.sample(
            network,
            options.draws,
            arguments.do(options),
            options.method,
            options.seed,
            executor=executor,
        )
    print("Drawn by {method}, because {reason}.".format(**cells.attrs), file=sys.stderr)
    show(cells, options, **cells.attrs)


def _question(network: Network, options: Namespace, *keys: str) -> dict[str, Any]:
    return arguments.observation(options, network) | {
        key: vars(options)[key] for key in ("draws", "seed", *keys)
    }


def counterfactual(network: Network, options: Namespace) -> None:
    question = _question(network, options, "method", "time", "start")
    with arguments.cluster(options) as executor:
        answer = symscm.counterfactual(
            network, do=arguments.do(options), executor=executor, **question
        )
    print(*answer.notes, sep="\n", file=sys.stderr)
    if options.plot:
        save_figure(answer.plot(), options.plot)
    table = answer.average() if options.average else answer.summary()
    show(table, options, method=answer.method, reason=answer.reason, at_odds=answer.at_odds)


def causation(network: Network, options: Namespace) -> None:
    question = _question(network, options, "method", "above", "below", "treated")
    shares = symscm.causation(network, arguments.do(options), options.on, **question)
    show(shares.rename_axis("of").to_frame(), options, **shares.attrs)


def mediation(network: Network, options: Namespace) -> None:
    effects = symscm.mediation(
        network, arguments.do(options), options.through, options.on, **_question(network, options)
    )
    show(effects.rename_axis("part"), options)


def rank(network: Network, options: Namespace) -> None:
    candidates = [{name: action} for name, action in arguments.interventions(options)] or None
    show(
        symscm.rank(
            network,
            options.on,
            candidates,
            **_question(network, options, "method", "goal", "spare"),
        ),
        options,
    )


def validate(network: Network, options: Namespace) -> None:
    result = symscm.validate(
        network, arguments.do(options) or None, options.runs, options.seed or 0
    )
    parts = (
        result.laws.join(result.intervened, rsuffix=" under do")
        .join(result.effects.add_prefix("effect: "))
        .join(result.verdicts)
    )
    show(
        parts.rename_axis("species"),
        options,
        result,
        coverage=result.coverage.reset_index().to_dict("records"),
        notes=result.notes,
    )


def fit(network: Network, options: Namespace) -> None:
    method = "nuts" if options.nuts else "laplace"
    result = symscm.fit(
        network,
        options.data,
        options.seed,
        measurements=arguments.measurements(options),
        free=options.free,
        method=method,
    )
    show(result.summary(), options, result)
    if options.save:
        print(f"Wrote {symscm.save(result.network, options.save)}", file=sys.stderr)


def check(network: Network, options: Namespace) -> None:
    result = symscm.check(network, options.data, measurements=arguments.measurements(options))
    show(result.tests, options, result, rejected=result.rejected)


def compare(network: Network, options: Namespace) -> None:
    measurements = arguments.measurements(options)
    if not options.others:
        return show(symscm.score_edges(network, options.data, measurements=measurements), options)
    networks = {options.model: network} | {
        other: symscm.load(other, options.molecules_per_unit) for other in options.others
    }
    show(symscm.compare(networks, options.data, measurements=measurements), options)


def identify(network: Network, options: Namespace) -> None:
    import pandas as pd

    result = symscm.identify(network, options.of, options.on, options.measured, options.data)
    keys = (
        "identifiable",
        "explanation",
        "estimate",
        "regression",
        "model_effect",
        "memory_bias",
        "biased",
    )
    row = {key: getattr(result, key) for key in keys} | dict(
        zip(("low", "high"), result.interval or (None, None), strict=True)
    )
    estimand = result.estimand if result.identifiable else ""
    show(pd.DataFrame([row | {"estimand": estimand}]), options, f"{result!r}\n{estimand}".strip())


def report(network: Network, options: Namespace) -> None:
    keys: dict[str, Any] = {key: vars(options)[key] for key in ("rank", "spare", "until")}
    question: dict[str, Any] = arguments.observation(options, network) | {
        "do": arguments.do(options) or None,
        "seed": options.seed or 0,
    }
    print(symscm.report(network, options.output, **keys, **question))
