"""The section that couples the factual world to the one under an intervention."""

from __future__ import annotations

from symscm.derivation.document import Section, display, prose


def section(cells_differ: bool) -> Section:
    factors = prose(
        "That is for a cell whose factors are known. They are the same in both worlds, and abduction "
        r"infers them: <eq counterfactual> is averaged over $\Pr(f \mid x_o)$, which is in proportion "
        r"to the density <eq factor> times $\Pr(x_o \mid f)$. A constant that the intervention sets "
        "has that value in every cell, and one that it scales keeps its factor."
    )
    return Section(
        "Counterfactuals",
        (
            prose(
                "A prime marks the world under an intervention. A Markov process does not fix its "
                "counterfactuals; that takes a coupling of the two worlds. Let them share each "
                r"reaction's clock, so that it fires in both at the rate $\min(h_r, h_r')$ and "
                "otherwise in one alone (Anderson 2012). To first order, the covariance "
                r"$C^{\times}$ between $x$ and $x'$ obeys an equation like <eq covariance>:"
            ),
            display(
                twin_covariance=r"0 = J \, C^{\times} + C^{\times} \, {J'}^\top + "
                r"\sum_r \nu_r \, \nu_r^\top \, \mathbb{E}[\min(h_r(x), h_r'(x'))]"
            ),
            prose(
                r"Where the two rates differ by more than they fluctuate, the expectation is "
                r"$\min(h_r(m), h_r'(m'))$. Both worlds are then jointly "
                "Gaussian. Let $o$ pick the species that were observed. "
                "Given their amounts, the cell would have been"
            ),
            display(
                counterfactual=r"x' \sim \operatorname{Normal}\bigl(m' + A \, (x_o - m_o), "
                r"C' - A \, C^{\times}_o\bigr), \qquad A = (C^{\times}_o)^\top \, C_{o,o}^{-1}"
            ),
            prose(
                "A species that the intervention cannot reach is the same in both worlds. The method "
                "lna uses this formula, with means corrected to second order; it is an approximation "
                "for many molecules. The "
                "methods quantile and gaussian share the noise $N$ between the worlds instead, which "
                "is another coupling: their intervals need not cover what this one gives."
            ),
            *([factors] if cells_differ else []),
        ),
    )
