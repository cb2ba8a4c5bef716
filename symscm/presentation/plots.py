"""Pictures of trajectories, effects, doses and factors. Each function returns a matplotlib Figure."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import networkx
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path

from symscm.derivation.drawing import BOX_HEIGHT, draw

MOST_SERIES = 9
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
    columns = min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    figure = ShownFigure(figsize=(3 * columns + 0.5, 2.3 * rows + 0.4), layout="constrained")
    for at, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, at)
        histogram(axes, arrays[name].ravel(), rwidth=0.9)
        axes.set_xlabel(f"effect on {literal(name)}")
        axes.locator_params("x", integer=True, nbins=4)
    figure.supylabel("probability", fontsize="medium")
    figure.suptitle(literal(title), fontsize="medium")
    return figure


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
