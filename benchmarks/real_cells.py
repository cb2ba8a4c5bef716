"""The long fits behind docs/dusp1.md and docs/sachs.md, judged on cells that they never saw.

python -m benchmarks.real_cells [held_out] [no_triptolide] [sachs]
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import stats

import symscm
from benchmarks.inference import loaded
from tests.corpora import CORPORA

DUSP1 = """
signal := Dex/(K + Dex) * time^4/(rise^4 + time^4) * exp(-fade*time)
Off => On; on*(1 + gain*signal)*Off
On => Off; 10*On
=> M; k*On*piecewise(1, time < added + lag, 0)
M => ; decay*M
Off = 2; On = 0; M = 0; Dex = 0; added = 1000
on = 0.03; k = 150; decay = 0.03; gain = 3; K = 5; rise = 20; fade = 0.003; lag = 10
"""
FREE = ["on", "k", "decay", "gain", "K", "rise", "fade", "lag", "factor_decay"]
FREE_AT_ONE_DOSE = [name for name in FREE if name != "K"]
EFFECTS = {"k": 0.2, "decay": 0.2}
HEADERS = {
    "Replica": "replicate",
    "Dex_Conc": "Dex",
    "Time_index": "time",
    "Time_TPL": "added",
    "RNA_DUSP1_nuc": "M",
}
HELD_OUT = (20, 150, 180)  # when triptolide was added

# A hundred molecules of each kinase in identical cells, with Erk feeding back on Raf.
IDENTICAL_CELLS = """
species $drug = 0
Raf_off => Raf; k1*(1 + boost*drug)*Raf_off
Raf => Raf_off; (1 + feedback*Erk)*Raf
Mek_off => Mek; k2*Raf*Mek_off
Mek => Mek_off; d2*Mek
Erk_off => Erk; k3*Mek*Erk_off
Erk => Erk_off; d3*Erk
Raf_off = 100; Raf = 0; Mek_off = 100; Mek = 0; Erk_off = 100; Erk = 0
k1 = 0.3; boost = 3; feedback = 0.05; k2 = 0.02; d2 = 1; k3 = 0.02; d3 = 1
"""


def read(name):
    table = pd.read_csv(CORPORA / "dusp1" / name).rename(columns=HEADERS)[list(HEADERS.values())]
    return table.assign(Dex=table["Dex"].where(table["time"] > 0, 100))  # at time 0 none has acted


def fitted_to(added, all_doses):
    """To time and perhaps dose, and to the cells that were given triptolide at these times."""
    network = loaded(DUSP1).with_variation({"decay": 0.25})
    doses, blocked = read("Dusp1Data.csv"), read("DUSP1_predict_data_DUSP1_TPL_031224.csv")
    doses, free = (doses, FREE) if all_doses else (doses[doses["Dex"] == 100], FREE_AT_ONE_DOSE)
    seen = blocked[blocked["added"].isna() | blocked["added"].isin(added)]
    data = [
        symscm.Experiment(doses[["Dex", "time", "M"]], before={}, likelihood="exact"),
        symscm.Experiment(seen, before={}, effects=EFFECTS, likelihood="exact"),
    ]
    began = time.process_time()
    fitted = symscm.fit(network, data, 0, free=free)
    print(*fitted.notes, f"It took {time.process_time() - began:.0f} s.", sep="\n")
    print(fitted.values.round(4).to_string(), fitted.estimate.tests, sep="\n", flush=True)
    return fitted, blocked[blocked["added"].isin(HELD_OUT)]


def treatments(fitted, cells):
    """Each held-out series, with the effects that its replicate showed in the other conditions."""
    for (added, replicate), own in cells.groupby(["added", "replicate"]):
        effects = {k: symscm.Scale(fitted.values[f"{k} in replicate {replicate}"]) for k in EFFECTS}
        yield {"Dex": 100, "added": added, **effects}, own


def held_out():
    fitted, cells = fitted_to([75], all_doses=True)
    rows = {}
    for do, own in treatments(fitted, cells):
        times = np.unique(own["time"])
        before = {name: do[name] for name in EFFECTS}
        drawn = fitted.sample(20_000, do, 0, times=times, before=before, at_optimum=True)
        for when, counts in own.groupby("time")["M"]:
            predicted = drawn.loc[drawn["time"] == when, "M"]
            distance = stats.ks_2samp(counts, predicted).statistic
            rows[do["added"], when] = counts.mean(), predicted.mean(), distance
    table = pd.DataFrame.from_dict(rows, "index", columns=["measured", "predicted", "distance"])
    error = (table["measured"] - table["predicted"]).abs().mean()
    print(table.round(2), f"Mean error {error:.2f}", sep="\n")
    print(f"Mean Kolmogorov distance {table['distance'].mean():.3f}", flush=True)


def no_triptolide():
    """Only the dose that is predicted is fitted, as the intervals take hundreds of solves."""
    fitted, cells = fitted_to([], all_doses=False)
    parts = {}
    for do, own in treatments(fitted, cells):
        means = own.groupby("time")["M"].mean()
        predicted = fitted.predict(do, times=means.index, before={k: do[k] for k in EFFECTS})
        parts[do["added"]] = predicted.loc["M"].assign(measured=means.to_numpy())
        print(parts[do["added"]].round(1), *predicted.attrs["notes"], sep="\n", flush=True)
    table = pd.concat(parts, names=["added"])
    holds = table["measured"].between(table["low"], table["high"]).sum()
    print(table.round(1), f"The 90% intervals hold {holds} of {len(table)} means.", sep="\n")


def sachs():
    """The baseline of that page, on its split."""
    table = pd.read_csv(CORPORA / "sachs" / "sachs_9_conditions.csv")
    table, proteins = table[table["condition_id"].isin([1, 2, 4])], ["raf", "mek", "erk"]
    cells = table[proteins].assign(drug=(table["condition_id"] == 4) * 1.0)
    glow = {name: symscm.Measurement(name.title(), log=True) for name in proteins}
    fitted = symscm.fit(loaded(IDENTICAL_CELLS), cells[::2], measurements=glow)
    scored = symscm.check(
        fitted.network, cells[1::2], measurements=fitted.measurements, free=[]
    ).fit
    each = scored.log_likelihood / len(cells[1::2])
    print(f"Identical cells, by the {scored.method} likelihood: {each:.3f} for a held-out cell")


def main():
    parts = {part.__name__: part for part in (held_out, no_triptolide, sachs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
