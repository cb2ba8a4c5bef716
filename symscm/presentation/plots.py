"""Pictures of trajectories and effects. Each function returns a matplotlib Figure."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import networkx
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

MOST_SERIES = 9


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
    loops = networkx.condensation(graph)
    layers: list[list[str]] = []
    for generation in networkx.topological_generations(loops):
        groups = [
            [node for node in graph if node in loops.nodes[loop]["members"]] for loop in generation
        ]
        layers += [[n for n in row if n is not None] for row in itertools.zip_longest(*groups)]
    widest = max(map(len, layers))
    places: dict[str, tuple[float, float]] = {}
    for depth, layer in enumerate(layers):
        # Below their parents, and staggered so that long edges pass beside the nodes.
        layer.sort(
            key=lambda node: np.mean([places[p][0] for p in graph.pred[node] if p in places] or [0])
        )
        places |= {
            node: (at - (len(layer) - 1) / 2 + 0.2 * (-1) ** depth, -depth)
            for at, node in enumerate(layer)
        }
    size = (max(4, widest * (0.5 + 0.09 * max(map(len, graph)))), 0.62 * len(layers) + 0.3)
    axes = axes or ShownFigure(figsize=size, layout="constrained").subplots()
    boxes = {}
    for node, (x, y) in places.items():
        style = {
            "boxstyle": "round",
            "facecolor": "#eeeeee" if graph.nodes[node]["input"] else "#dbe9f6",
            "edgecolor": "grey",
        }
        label = axes.text(x, y, literal(node), ha="center", va="center", bbox=style, fontsize=9)
        boxes[node] = label.get_bbox_patch()
    for source, target, sign in graph.edges(data="sign"):
        head, colour = {
            1: ("-|>", "black"),
            -1: ("|-|,widthA=0,widthB=0.4", "firebrick"),
            0: ("-|>", "darkgrey"),
        }[sign]
        (x, y), (to_x, to_y) = places[source], places[target]
        # A long edge bows outwards, around the nodes between its ends.
        bend = 0 if y - to_y == 1 else 0.45 * np.sign(y - to_y) * (-1 if x + to_x >= 0 else 1)
        arrow = {
            "arrowstyle": head,
            "color": colour,
            "patchA": boxes[source],
            "patchB": boxes[target],
            "shrinkB": 3,
        }
        axes.annotate(
            "",
            places[target],
            places[source],
            zorder=1,
            arrowprops=arrow | {"connectionstyle": f"arc3,rad={bend}"},
        )
    axes.set(xlim=(-widest / 2 - 0.4, widest / 2 + 0.4), ylim=(0.6 - len(layers), 0.4))
    axes.set_axis_off()
    return axes.figure
