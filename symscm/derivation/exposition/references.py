"""The works that a derivation cites."""

from __future__ import annotations

from collections.abc import Sequence

from symscm.derivation.document import Paragraph, Section
from symscm.derivation.mechanism import Mechanism

WORKS = {
    "Anderson": "Anderson, D. F. (2012). An efficient finite difference method for parameter "
    "sensitivities of continuous time Markov chains. SIAM J. Numer. Anal. 50, 2237.",
    "Anderson, Craciun": "Anderson, D. F., Craciun, G. and Kurtz, T. G. (2010). Product-form "
    "stationary distributions for deficiency zero chemical reaction networks. Bull. Math. Biol. "
    "72, 1947.",
    "Bongers": "Bongers, S., Forre, P., Peters, J. and Mooij, J. M. (2021). Foundations of "
    "structural causal models with cycles and latent variables. Ann. Statist. 49, 2885.",
    "Goldbeter": "Goldbeter, A. and Koshland, D. E. (1981). An amplified sensitivity arising from "
    "covalent modification in biological systems. PNAS 78, 6840.",
    "Jahnke": "Jahnke, T. and Huisinga, W. (2007). Solving the chemical master equation for "
    "monomolecular reaction systems analytically. J. Math. Biol. 54, 1.",
    "Munsky": "Munsky, B. and Khammash, M. (2006). The finite state projection algorithm for the "
    "solution of the chemical master equation. J. Chem. Phys. 124, 044104.",
    "Ness": "Ness, R., Paneri, K. and Vitek, O. (2019). Integrating Markov processes with "
    "structural causal modeling enables counterfactual inference in complex systems. NeurIPS 32.",
    "Peccoud": "Peccoud, J. and Ycart, B. (1995). Markovian modeling of gene-product synthesis. "
    "Theor. Popul. Biol. 48, 222.",
    "Swain": "Swain, P. S., Elowitz, M. B. and Siggia, E. D. (2002). Intrinsic and extrinsic "
    "contributions to stochasticity in gene expression. PNAS 99, 12795.",
    "van Kampen": "van Kampen, N. G. (2007). Stochastic Processes in Physics and Chemistry, third "
    "edition. North-Holland.",
}
ALWAYS_CITED = ("Anderson", "Ness", "van Kampen")


def references(mechanisms: Sequence[Mechanism], cells_differ: bool) -> Section:
    cited = {key for each in mechanisms for key in (*each.lemma.references, *each.references)}
    cited |= {"Bongers" for each in mechanisms if each.parts}
    cited |= {"Swain"} if cells_differ else set()
    works = (work for key, work in WORKS.items() if key in cited or key in ALWAYS_CITED)
    return Section("References", tuple(Paragraph((work,), hanging=True) for work in works))
