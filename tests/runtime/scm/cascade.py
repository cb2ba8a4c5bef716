"""What the tests of the SCM know about the MAPK cascade, without symscm."""

import torch

CELL = {"K3": 50.0, "K2": 71.0, "K": 88.0}


def tensors(values, dtype=torch.float64):
    return {name: torch.tensor(value, dtype=dtype) for name, value in values.items()}


def chance_of_k2(k3, activation=0.1):
    return activation * k3 / (activation * k3 + 2)


def chance_of_k(k2):
    return k2 / (k2 + 10)


def gaussian_step(value, before, after):
    """A species of 100 molecules whose chance moves from ``before`` to ``after``, with the same noise."""
    spread = (after * (1 - after) / (before * (1 - before))) ** 0.5
    return 100 * after + (value - 100 * before) * spread
