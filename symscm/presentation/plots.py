"""Pictures of trajectories, effects, doses and factors. Each function returns a matplotlib Figure."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import networkx
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from scipy.special import ndtri

from symscm.derivation.drawing import BOX_HEIGHT, draw
from symscm.presentation.display import described, readings_in_words
from symscm.runtime.errors import SymscmError, unknown_name
from symscm.runtime.interventions import Do, Schedule
from symscm.runtime.variation import log_sd

MOST_SERIES = 9
USUAL_PANELS = 6  # more are drawn only for what was observed or asked about
MOST_FACTORS, MOST_DOSE_TICKS = 30, 7
FEW_TIMES = 6  # so few make no curve, and get error bars
LEVEL = 0.9  # of every band and interval
_ENDS = [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2]
_WORLDS = {"factual": "#555555", "counterfactual": "#d55e00"}
_BLUE = "#0072b2"
_ARROWS = {
    1: ("-|>", "black"),
    -1: ("|-|,widthA=0,widthB=0.4", "firebrick"),
    0: ("-|>", "darkgrey"),
}


class ShownFigure(Figure):
    """A figure that Jupyter shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def literal(text: object) -> str:
    """A label that matplotlib does not read as mathematics."""
    return str(text).replace("$", r"\$")


def _most_telling(arrays: Mapping[str, np.ndarray], species: Sequence[str] | None) -> list[str]:
    """The names asked for; or else the first that vary, and do not just mirror an earlier one."""
    if species:
        return [species] if isinstance(species, str) else list(species)
    shown: dict[str, np.ndarray] = {}
    for name, values in arrays.items():
        first = values.flat[:10_000]
        if (
            len(shown) < MOST_SERIES
            and np.nanmax(abs(values)) > 0
            and not any(np.allclose(first, -other) for other in shown.values())
        ):
            shown[name] = first
    return list(shown) or list(arrays)[:1]


def plot_trajectories(
    paths: xr.Dataset,
    species: Sequence[str] | None = None,
    equilibrium: Mapping[str, float] | None = None,
    axes: Any = None,
) -> Figure:
    """The result of ``simulate``: the first run, the central 90% of all, and a line for each equilibrium."""
    axes = axes or ShownFigure(figsize=(7, 4), layout="constrained").subplots()
    arrays = {str(name): values.to_numpy() for name, values in paths.items()}
    times = paths[list(paths.dims)[-1]].to_numpy()
    active_first = sorted(arrays, key=lambda name: arrays[name][0, 0])  # pools start switched off
    names = _most_telling(
        {name: arrays[name] - arrays[name][0, 0] for name in active_first}, species
    )
    lines = []
    for name in names:
        lines += axes.plot(times, arrays[name][0], linewidth=1)
        colour = lines[-1].get_color()
        if "statistic" in paths.dims:
            mean, sd = arrays[name]
            axes.fill_between(times, mean - sd, mean + sd, color=colour, alpha=0.2, linewidth=0)
        elif len(arrays[name]) > 1:
            low, high = np.quantile(arrays[name], [0.05, 0.95], axis=0)
            axes.fill_between(times, low, high, color=colour, alpha=0.2, linewidth=0)
        if equilibrium is not None:
            axes.axhline(equilibrium[name], color=colour, linestyle="--", linewidth=0.8)
    axes.legend(
        lines, map(literal, names), frameon=False, loc="center left", bbox_to_anchor=(1, 0.5)
    )
    axes.set(xlabel="time", ylabel="molecules")
    axes.spines[["top", "right"]].set_visible(False)
    return axes.figure


def histogram(axes: Any, values: np.ndarray, **style: Any) -> None:
    """Probabilities, with a bar for each value where there are a few, evenly spaced."""
    values = values[np.isfinite(values)]
    gaps = np.diff(np.unique(values))
    step = gaps[gaps > 1e-9 * np.ptp(values)].min(initial=1)
    few = np.ptp(values) < 80 * step
    bins = np.arange(values.min() - 1.5 * step, values.max() + 2 * step, step) if few else 40
    axes.hist(values, bins, weights=np.full(len(values), 1 / len(values)), **style)
    axes.spines[["top", "right"]].set_visible(False)


def plot_effects(
    effect: xr.Dataset, species: Sequence[str] | None = None, title: str = ""
) -> Figure:
    """A histogram of each species' effect, over all cases and draws."""
    arrays = {str(name): values.to_numpy() for name, values in effect.items()}
    names = _most_telling(arrays, species)
    figure = _panels(len(names), title)
    for axes, name in zip(figure.axes, names, strict=True):
        histogram(axes, arrays[name].ravel(), rwidth=0.9)
        axes.set_xlabel(f"effect on {literal(name)}")
        axes.locator_params("x", integer=True, nbins=4)
    figure.supylabel("probability", fontsize="medium")
    return figure


def _panels(count: int, title: str, columns: int = 3, size: tuple = (3.2, 2.3)) -> Figure:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width = max(size[0] * columns + 0.5, 5.5)
    figure = ShownFigure(figsize=(width, size[1] * rows + 0.9), layout="constrained")
    for at in range(count):
        figure.add_subplot(rows, columns, at + 1).spines[["top", "right"]].set_visible(False)
    lines = (textwrap.fill(line, int(12 * width), max_lines=2) for line in title.splitlines())
    figure.suptitle(literal("\n".join(lines)), fontsize="medium")
    return figure


def plot_answer(answer: Any, species: Sequence[str] | None = None) -> Figure:
    """A Counterfactual: both worlds' course if it was read in time, and else histograms of the effect."""
    asked = [species] if isinstance(species, str) else list(species or ())
    for name in (name for name in asked if name not in answer.samples):
        raise unknown_name(name, "species or output", map(str, answer.samples))
    observed = list(dict.fromkeys(answer.readings["species"]))
    in_time = len(answer.samples.dims) > 2
    if not asked and answer.species_were_named:
        asked = list(answer.samples)
    elif not asked:
        room = USUAL_PANELS if in_time else MOST_SERIES
        first = [name for name in (*observed, *answer.do) if name in answer.samples]
        asked = _most_moved(answer.factual, answer.samples, first, answer.inactive, room)
    title = f"do({described(answer.do)}), by {answer.method}"
    if not in_time:
        return plot_effects(answer.effect, asked, f"{title}\n{readings_in_words(answer.readings)}")
    names = list(dict.fromkeys([*observed, *asked]))
    marks = switch_times(answer.do, answer.start or 0)
    return plot_course(answer.factual, answer.samples, names, marks, answer.readings, title)


def plot_twins(pair: xr.Dataset, species: Sequence[str] | None, do: Do, start: float) -> Figure:
    """The result of ``twins``, as ``plot_course`` draws it."""
    factual, other = (pair.isel({next(iter(pair.dims)): world}) for world in (0, 1))
    names = species or _most_moved(factual, other, [], frozenset(), USUAL_PANELS)
    return plot_course(factual, other, names, switch_times(do, start), None, f"do({described(do)})")


def switch_times(do: Do, start: float) -> list[float]:
    """When an intervention begins or changes."""
    schedules = (action.value if isinstance(action, Schedule) else [0] for action in do.values())
    return sorted({max(time, start) for times in schedules for time in times})


def _most_moved(
    factual: xr.Dataset, other: xr.Dataset, first: Sequence[str], last: frozenset[str], room: int
) -> list[str]:
    """The names in ``first``, and as many as fit of those that differ most between the worlds."""
    effects, sizes = {}, {}
    for name in map(str, other):
        before, after = factual[name].to_numpy(), other[name].to_numpy()
        effects[name] = np.nan_to_num(after - before)
        largest = np.nanmax(abs(before) + abs(after), initial=0)
        sizes[name] = abs(effects[name]).mean() / (largest or 1)
    by_size = sorted(effects, key=lambda name: (name in last, -sizes[name]))
    chosen = dict.fromkeys(first)
    for name in by_size:
        sample = effects[name].flat[:10_000]
        mirrors = sample.any() and any(
            np.allclose(sample, -effects[x].flat[:10_000]) for x in chosen
        )
        if len(chosen) < room and (sizes[name] > 0 or len(effects) <= 3) and not mirrors:
            chosen[name] = None
    return [name for name in effects if name in chosen] or by_size[:1]


def plot_course(
    factual: xr.Dataset,
    samples: xr.Dataset,
    names: Sequence[str],
    marks: Sequence[float] = (),
    readings: pd.DataFrame | None = None,
    title: str = "",
) -> Figure:
    """Each world's median and central 90% through time, with the readings on top.

    Args:
        factual: The factual world, with time as its last dimension. The others are pooled.
        samples: The counterfactual world, likewise.
        names: What to draw, a panel each.
        marks: The times at which the intervention begins or changes.
        readings: As ``Counterfactual.readings``. One that was taken at rest is drawn at time 0.
        title: Of the figure.
    """
    times = samples[list(samples[next(iter(samples))].dims)[-1]].to_numpy()
    figure, legend = _panels(len(names), title), {}
    for axes, name in zip(figure.axes, names, strict=True):
        for (label, colour), world in zip(_WORLDS.items(), (factual, samples), strict=True):
            if name in world:
                draws = world[name].to_numpy().reshape(-1, len(times))
                legend[label] = _band(axes, times, draws, colour, len(times) <= FEW_TIMES)
        for mark in marks:
            legend["intervention"] = axes.axvline(mark, color="black", linestyle=":", linewidth=1)
        if readings is not None and len(own := readings[readings["species"] == name]):
            errors = own["amount"] - own["low"], own["high"] - own["amount"]
            legend["reading"] = axes.errorbar(
                own["time"].fillna(0), own["amount"], errors, fmt="o", color=_BLUE, ms=4, zorder=3
            )
        axes.set(xlabel="time", ylabel=literal(name))
    place: dict[str, Any] = {
        "loc": "outside lower center",
        "ncols": len(legend),
        "fontsize": "small",
    }
    figure.legend(list(legend.values()), list(legend), frameon=False, **place)
    return figure


def _band(axes: Any, places: np.ndarray, draws: np.ndarray, colour: str, bars: bool) -> Any:
    """The median of draws as (draw, place), with the central interval."""
    low, middle, high = np.nanquantile(draws, _ENDS, axis=0)
    axes.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
    if bars:
        axes.vlines(places, low, high, color=colour, alpha=0.5)
    return axes.plot(places, middle, color=colour, marker="." if bars else None)[0]


def plot_factors(answer: Any) -> Figure:
    """What the readings of a Counterfactual say of the cell's factors, against how cells vary.

    The factors that have moved most come first. For several cells, each dot is one's median.
    """
    if not answer.variation:
        raise SymscmError("These cells have no factors. Declare some with network.with_variation.")
    sds = {name: log_sd(cv) for name, cv in answer.variation.items() if name in answer.factors}
    priors = {name: np.exp(sd * ndtri(_ENDS) - sd**2 / 2) for name, sd in sds.items()}
    found = {name: np.quantile(answer.factors[name], _ENDS, axis=-1) for name in sds}
    moved = {x: np.nanmean(abs(np.log(found[x].T / priors[x]))) / sds[x] for x in sds}
    names = sorted(sds, key=lambda name: -moved[name])[:MOST_FACTORS]
    some = f", {len(names)} of {len(sds)}" if len(names) < len(sds) else ""
    title = f"Inferred factors{some}\n{readings_in_words(answer.readings)}"
    figure = _panels(1, title, size=(5.5, 0.24 * len(names) + 0.9))
    (axes,) = figure.axes
    for row, name in enumerate(names):
        low, middle, high = found[name]
        prior = axes.hlines(row, priors[name][0], priors[name][2], color="#dddddd", linewidth=9)
        if len(middle) == 1:
            axes.hlines(row, low, high, color=_BLUE, linewidth=2)
        (own,) = axes.plot(middle, np.full(len(middle), row), "o", color=_BLUE, ms=4)
    axes.axvline(1, color="grey", linewidth=0.6)
    axes.set(xscale="log", xlabel="factor on the average cell", ylim=(len(names) - 0.4, -0.6))
    axes.set_yticks(range(len(names)), list(map(literal, names)))
    narrow = np.divide(*axes.get_xlim()) > 0.03
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7) if narrow else (1,)))
    _plain_ticks(axes)
    labels = [f"{LEVEL:.0%} of all cells", "this cell" if len(middle) == 1 else "each cell"]
    figure.legend([prior, own], labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def _plain_ticks(axes: Any) -> None:
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def plot_dose_response(curve: Any) -> Figure:
    """A DoseResponse: each drug alone, and for two drugs the grid against Bliss independence."""
    try:
        bliss = curve.bliss()
    except SymscmError:  # there is one drug, or nothing to inhibit
        bliss = None
    count = len(curve.drugs) + (0 if bliss is None else 2)
    figure = _panels(count, f"{curve.notes[0]}\n{curve.observed}", 2, (4.2, 3))
    potencies = curve.ic50(LEVEL, pooled=True).itertuples()
    for axis, potency in enumerate(potencies):
        _dose_curve(figure.axes[axis], curve, axis, potency)
    if bliss is not None:
        seen, excess = figure.axes[2:]
        _grid(seen, bliss["inhibition"].unstack(), "inhibition", 1)
        _grid(excess, bliss["excess"].unstack(), "excess over Bliss", 0.2)
        for axes in (seen, excess):
            axes.yaxis.set_inverted(_stronger_is_less(curve, 0))
            axes.xaxis.set_inverted(_stronger_is_less(curve, 1))
    return figure


def _stronger_is_less(curve: Any, axis: int) -> bool:
    """Whether an axis must be turned round to begin with the untreated cells."""
    return bool(curve.doses[axis].max() <= curve.drugs[axis].untreated)


def _dose_curve(axes: Any, curve: Any, axis: int, potency: Any) -> None:
    drug, doses = curve.drugs[axis], curve.doses[axis]
    factual, samples = (world.reshape(len(doses), -1) for world in curve.alone(axis))
    answered = ~np.isnan(samples).all(1)
    doses, samples = doses[answered], samples[answered]
    axes.plot(doses, np.nanmean(samples, 1), ".-", color=_WORLDS["counterfactual"], label="mean")
    if not curve.is_chance:
        low, _, high = np.nanquantile(samples, _ENDS, axis=1)
        style = {"color": _WORLDS["counterfactual"], "alpha": 0.2, "linewidth": 0}
        axes.fill_between(doses, low, high, label=f"central {LEVEL:.0%}", **style)
    axes.axhline(np.nanmean(factual), color=_WORLDS["factual"], linestyle="--", label="untreated")
    if np.isfinite(potency.dose):
        axes.axvline(potency.dose, color=_BLUE, label=f"{potency.kind} {potency.dose:.3g}")
    if np.isfinite([potency.low, potency.high]).all():
        axes.axvspan(potency.low, potency.high, color=_BLUE, alpha=0.15, linewidth=0)
    least = doses[doses > 0].min(initial=np.inf)
    if doses.max() > 15 * least:
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.4)
        if len(doses) <= MOST_DOSE_TICKS:
            axes.set_xticks(doses)
        _plain_ticks(axes)
    axes.update_datalim([(doses[0], 0), (doses[0], 1 if curve.is_chance else 0)])
    axes.margins(x=0.03)
    axes.xaxis.set_inverted(_stronger_is_less(curve, axis))
    axes.set(xlabel=literal(drug), ylabel=literal(curve.target))
    axes.set_title(textwrap.fill(potency.note, 60), fontsize="small")
    axes.legend(frameon=False, fontsize="small")


def _grid(axes: Any, table: pd.DataFrame, title: str, least_range: float) -> None:
    size = max(np.nanmax(abs(table.to_numpy())), least_range)
    image = axes.imshow(table, cmap="RdBu", vmin=-size, vmax=size, origin="lower", aspect="auto")
    axes.set_xticks(range(table.shape[1]), [f"{dose:.3g}" for dose in table.columns], rotation=45)
    axes.set_yticks(range(table.shape[0]), [f"{dose:.3g}" for dose in table.index])
    axes.set(xlabel=literal(table.columns.name), ylabel=literal(table.index.name))
    axes.figure.colorbar(image, ax=axes, label=title, format="{x:.0%}")


def plot_graph(graph: networkx.DiGraph, axes: Any = None) -> Figure:
    """A derivation's causal graph, from the top down: arrows activate, and red bars inhibit."""
    drawing = draw(graph, {node: node for node in graph}, sideways=False)
    inches = (drawing.width + 1) / 2.54, (drawing.height + 1) / 2.54
    axes = axes or ShownFigure(figsize=inches, layout="constrained").subplots()
    for box in drawing.boxes:
        corner = box.x - box.width / 2, box.y - BOX_HEIGHT / 2
        colour = "#eeeeee" if graph.nodes[box.node]["input"] else "#dbe9f6"
        axes.add_patch(Rectangle(corner, box.width, BOX_HEIGHT, facecolor=colour, edgecolor="grey"))
        axes.text(box.x, box.y, literal(box.node), ha="center", va="center", fontsize=9)
    for route in drawing.routes:
        head, colour = _ARROWS[graph.edges[route.edge]["sign"]]
        arrow = FancyArrowPatch(path=Path(route.points), arrowstyle=head, mutation_scale=9)
        arrow.set_color(colour)
        axes.add_patch(arrow)
    axes.set(xlim=(-0.1, drawing.width + 0.1), ylim=(drawing.height + 0.1, -0.1))
    axes.set_axis_off()
    return axes.figure
