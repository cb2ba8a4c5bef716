"""Runs the public corpora and prints a table. A refusal counts as a miss."""

import argparse
import time
import traceback

import pandas as pd

from tests import corpora


def run(group, judge, case):
    began = time.perf_counter()
    try:
        outcome, detail = judge(case)
    except Exception:
        outcome, detail = "traceback", traceback.format_exc(-2)
    seconds = time.perf_counter() - began
    if outcome != corpora.MATCH or seconds > 10:
        print(f"{group}, {case}: {outcome} in {seconds:.1f} s. {detail}", flush=True)
    return {"corpus": group, "outcome": outcome, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="semantic, dsmts, biomodels, or the end of a model's id"
    )
    parser.add_argument(
        "--declared-units",
        action="store_true",
        help="BioModels in molecules, not in their own unit",
    )
    options = parser.parse_args()
    work = [
        ("SBML semantic", corpora.judge_semantic, case) for case in corpora.cases("sbml-semantic")
    ]
    work += [("DSMTS", corpora.judge_dsmts, case) for case in corpora.cases("dsmts")]
    for model, row in corpora.biomodels().items():
        kind = (
            {"True": "positive", "False": "with zeros"}[row["stable_positive"]]
            if row["expect"] == "equilibrium"
            else row["expect"]
        )
        work.append(
            (
                f"BioModels, {kind}",
                lambda m: corpora.judge_biomodel(m, None if options.declared_units else 1),
                model,
            )
        )
    chosen = [
        w
        for w in work
        if not options.only
        or any(word in w[0].lower() or w[2].endswith(word) for word in options.only)
    ]
    results = pd.DataFrame([run(*item) for item in chosen])
    counts = pd.crosstab(results.corpus, results.outcome).reindex(
        columns=["match", "refused", "wrong", "traceback"], fill_value=0
    )
    seconds = (
        results.groupby("corpus").seconds.agg(cases="size", median_s="median", max_s="max").round(2)
    )
    print(counts.join(seconds).to_string())
    return int(counts[["wrong", "traceback"]].any(axis=None))


if __name__ == "__main__":
    raise SystemExit(main())
