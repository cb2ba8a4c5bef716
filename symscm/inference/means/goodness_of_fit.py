"""Tests of a fit to means, from the standard normal scores of its residuals."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

FEWEST_NEIGHBOURS = 5  # pairs of consecutive times, for their correlation to be about normal


def residual_tests(residuals: pd.DataFrame) -> pd.DataFrame:
    """A row for each test, with chi2, dof and p.

    A fitted noise grows to cover any misfit, so the size of the residuals says little. The misfit
    then shows where replicates agree with each other better than with the curve, and where
    neighbouring times err alike.

    Args:
        residuals: For each reading its column, condition, time and score.
    """
    rows: dict[str, tuple[float, int, float]] = {}
    for column, own in residuals.groupby("column", sort=False):
        squares = (own["score"] ** 2).sum()
        rows[f"size of the errors of {column}"] = (
            squares,
            len(own),
            special.chdtrc(len(own), squares),
        )
        groups = own.groupby(["condition", "time"])["score"]
        of_means = groups.sum() / np.sqrt(groups.size())
        between, spare = (of_means**2).sum(), len(own) - len(of_means)
        within = (groups.var().fillna(0) * (groups.size() - 1)).sum()
        if within > 0:
            ratio = between / len(of_means) / (within / spare)
            chance = special.fdtrc(len(of_means), spare, ratio)
            rows[f"means of replicates of {column}"] = between, len(of_means), chance
        products = (of_means * of_means.groupby(level="condition").shift()).dropna()
        if len(products) >= FEWEST_NEIGHBOURS and between > 0:
            score = products.sum() / (between / len(of_means) * len(products) ** 0.5)
            rows[f"trend in the errors of {column}"] = max(score, 0) ** 2, 1, special.ndtr(-score)
    return pd.DataFrame.from_dict(rows, "index", columns=["chi2", "dof", "p"])
