"""Places a graph's nodes in layers, for TikZ, SVG and matplotlib to draw. Lengths are centimetres."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import networkx

MOST_NODES = 60
WIDEST, TALLEST = 16.0, 19.0  # what a page has room for
BOX_HEIGHT, LETTER, PADDING = 0.5, 0.19, 0.35
LAYER_GAP, NODE_GAP, PORT_GAP = 0.75, 0.3, 0.16
SWEEPS = 8
Point = tuple[float, float]


class Box(NamedTuple):
    node: Any
    x: float  # of the centre, from the left
    y: float  # from the top
    width: float


class Route(NamedTuple):
    edge: tuple[Any, Any]
    points: list[Point]


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    routes: list[Route]
    width: float
    height: float


def fit_to_page(graph: networkx.DiGraph, labels: Mapping[Any, str]) -> Drawing | None:
    """The graph from left to right, or else from the top down, or None if neither fits."""
    if len(graph) > MOST_NODES:
        return None
    drawings = (draw(graph, labels, sideways) for sideways in (True, False))
    return next((d for d in drawings if d.width <= WIDEST and d.height <= TALLEST), None)


def draw(graph: networkx.DiGraph, labels: Mapping[Any, str], sideways: bool) -> Drawing:
    """Each node comes after its parents, as far as loops allow, and edges pass between the nodes."""
    depth = _depths(graph)
    layers: list[list[Hashable]] = [[] for _ in range(max(depth.values()) + 1)]
    for node in graph:
        layers[depth[node]].append(node)
    # A long edge gets a stop of its own in each layer that it crosses.
    paths = {}
    for edge in graph.edges:
        upper, lower = sorted(edge, key=depth.__getitem__)
        stops = [(edge, level) for level in range(depth[upper] + 1, depth[lower])]
        for stop in stops:
            layers[stop[1]].append(stop)
        paths[edge] = [upper, *stops, lower]
    widths = {node: PADDING + LETTER * len(labels[node]) for node in graph}
    heights = dict.fromkeys(graph, BOX_HEIGHT)
    length, breadth = (widths, heights) if sideways else (heights, widths)
    across = _across(layers, list(paths.values()), breadth)
    thickness = [max(length.get(node, 0) for node in layer) for layer in layers]
    starts = list(itertools.accumulate((t + LAYER_GAP for t in thickness), initial=0.0))
    along = {n: starts[at] + thickness[at] / 2 for at, layer in enumerate(layers) for n in layer}

    def point(ahead: float, aside: float) -> Point:
        return (round(ahead, 2), round(aside, 2))[:: 1 if sideways else -1]  # type: ignore[return-value]

    routes = []
    leaving, entering = (_ports(paths, end, across, breadth) for end in (0, -1))
    for edge, (upper, *stops, lower) in paths.items():
        points = [(along[upper] + length[upper] / 2, leaving[edge])]
        points += [(starts[depth[upper]] + thickness[depth[upper]], leaving[edge])]
        for stop in stops:
            points += [(starts[stop[1]] + reach, across[stop]) for reach in (0, thickness[stop[1]])]
        points += [(starts[depth[lower]], entering[edge])]
        points += [(along[lower] - length[lower] / 2, entering[edge])]
        placed = list(dict.fromkeys(point(*pair) for pair in points))
        routes.append(Route(edge, placed if edge[0] == upper else placed[::-1]))
    extent = max(across[node] + breadth.get(node, 0) / 2 for node in across)
    boxes = [Box(node, *point(along[node], across[node]), round(widths[node], 2)) for node in graph]
    return Drawing(boxes, routes, *point(starts[-1] - LAYER_GAP, extent))


def _depths(graph: networkx.DiGraph) -> dict[Any, int]:
    """The longest way to each node, with the edges that close loops turned round."""
    order = list(networkx.dfs_postorder_nodes(graph))[::-1]
    depth: dict[Any, int] = {}
    for node in order:
        earlier = (depth[n] for n in networkx.all_neighbors(graph, node) if n in depth)
        depth[node] = max(earlier, default=-1) + 1
    for node in graph:
        if not graph.pred[node] and graph.succ[node]:  # a source sits just before its first child
            depth[node] = min(depth[child] for child in graph.succ[node]) - 1
    return depth


def _across(
    layers: list[list[Hashable]], paths: list[list[Hashable]], breadth: Mapping[Any, float]
) -> dict[Hashable, float]:
    """Move each node towards the mean of its neighbours, forwards and backwards in turn."""
    links = networkx.DiGraph(pair for path in paths for pair in itertools.pairwise(path))
    links.add_nodes_from(node for layer in layers for node in layer)
    place = {node: float(at) for layer in layers for at, node in enumerate(layer)}
    for sweep in range(SWEEPS + 1):
        neighbours, ordered = (links.succ, layers[::-1]) if sweep % 2 else (links.pred, layers)
        for layer in ordered:
            wanted = {n: fmean([place[m] for m in neighbours[n]] or [place[n]]) for n in layer}
            layer.sort(key=wanted.__getitem__)
            place[layer[0]] = wanted[layer[0]]
            for before, node in itertools.pairwise(layer):
                room = (breadth.get(before, 0) + breadth.get(node, 0)) / 2 + NODE_GAP
                place[node] = max(wanted[node], place[before] + room)
            shift = fmean(place[node] - wanted[node] for node in layer)
            place |= {node: place[node] - shift for node in layer}
    least = min(place[node] - breadth.get(node, 0) / 2 for node in place)
    return {node: value - least for node, value in place.items()}


def _ports(
    paths: Mapping[Any, list], end: int, across: Mapping[Any, float], breadth: Mapping[Any, float]
) -> dict[Any, float]:
    """Where each edge meets the box at one of its ends, side by side with the others there."""
    beside = 1 if end == 0 else -2
    ports: dict[Any, float] = {}
    for node in breadth:
        edges = [edge for edge, path in paths.items() if path[end] == node]
        edges.sort(key=lambda edge: across[paths[edge][beside]])
        gap = min(2 * PORT_GAP, (breadth[node] - PORT_GAP) / max(len(edges) - 1, 1))
        ports |= {e: across[node] + gap * (at - (len(edges) - 1) / 2) for at, e in enumerate(edges)}
    return ports
