"""Turns real-valued draws into states that the network can be in."""

import numpy as np

from .kinetics import Kinetics


class Lattice:
    """The states that reactions can reach: whole, not negative, and with the conserved totals."""

    def __init__(self, kinetics: Kinetics, typical: np.ndarray, whole: bool) -> None:
        self.start, self.typical, self.whole = kinetics.start, typical, whole
        self.held, self.pool_of = np.flatnonzero(kinetics.free == 0), kinetics.parts.pool_of
        pools = kinetics.moves(kinetics.parts.noisy, np.argsort(typical, kind="stable"))
        self.pools = [(members, _integer_basis(moves) if whole else []) for members, moves in pools]

    def nearest(self, draws: np.ndarray, dither: np.random.Generator | None = None) -> np.ndarray:
        """Draws as (species, cell, draw), rounded in place. ``dither`` rounds at random, without bias."""
        draws[self.held] = self.start[self.held, None, None]
        for members, basis in self.pools:
            wanted = draws[members]
            states = self._rounded(wanted, members, basis, dither)
            outside = (states < 0).any(0)
            if outside.any():
                centres = np.broadcast_to(wanted.mean(-1, keepdims=True), wanted.shape)
                states[:, outside] = self._pulled_in(
                    wanted[:, outside], centres[:, outside], members, basis
                )
            draws[members] = states
        return draws

    def _rounded(
        self,
        wanted: np.ndarray,
        members: np.ndarray,
        basis: list,
        dither: np.random.Generator | None = None,
    ) -> np.ndarray:
        if not self.whole:
            return wanted.copy()
        states = np.empty_like(wanted)
        states.T[...] = self.start[members]
        for pivot, move in basis:
            steps = (wanted[pivot] - states[pivot]) / move[pivot]
            if dither:
                steps += 0.999 * (dither.random(steps.shape) - 0.5)
            steps = np.rint(steps)
            for at in np.flatnonzero(move):
                states[at] += move[at] * steps
        return states

    def _pulled_in(
        self, wanted: np.ndarray, centres: np.ndarray, members: np.ndarray, basis: list
    ) -> np.ndarray:
        """Move draws that are out of bounds towards their cell's centre, until they are in."""
        typical = self.typical[members, None]
        centres = np.where((centres >= -1e-9).all(0), centres.clip(0), typical)
        with np.errstate(all="ignore"):
            share = np.where(wanted < -1e-9, centres / (centres - wanted), 1).min(0)
        wanted = (centres + share * (wanted - centres)).clip(0)
        states = np.tile(self.start[members, None], wanted.shape[1])
        for pull in (1.0, 0.5, 0.2, 0.05, 0.0):  # the least pull that works is applied last
            trial = self._rounded(wanted + pull * (centres - wanted), members, basis)
            states = np.where((trial >= 0).all(0), trial, states)
        return states


def _integer_basis(moves: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Triangular moves whose whole multiples reach what the given ones do, by Euclid's algorithm."""
    basis = []
    for column in range(moves.shape[1]):
        while len(rows := np.flatnonzero(moves[:, column])):
            least = moves[rows[abs(moves[rows, column]).argmin()]].copy()
            moves[rows] -= np.outer(moves[rows, column] // least[column], least)
            if not moves[:, column].any():
                basis.append((column, least))
            else:
                moves = np.vstack([moves, least])
    return basis
