import ast
import difflib
import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy
from hypothesis import given, strategies as st

import symscm
from symscm import Network, Reaction, SymscmError, SymscmWarning, storage
from symscm.io.examples import EXAMPLES
from tests.packages import generated, import_file, python

GENERATED = Path(__file__).parents[2] / "generated"
TYPED = """
# A receptor switches a kinase on, and the kinase drives a gene
species $L = 2
R -> Rs; kon*L*R;  Rs -> R; koff*Rs
Kin + Rs -> Kinp + Rs; 0.02*Rs*Kin
Kinp -> Kin; Kinp
-> mRNA; vmax*Kinp^2/(K^2 + Kinp^2)
mRNA -> ; 0.5*mRNA
R = 80; Rs = 0; Kin = 200; Kinp = 0; mRNA = 0
kon = 0.05; koff = 0.1; vmax = 40; K = 90
"""


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_text("utf-8")
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_the_committed_output_is_fresh_under_any_hash_seed(tmp_path, hash_seed):
    python(
        f"import symscm\nfor name in {list(EXAMPLES)}: symscm.generate(symscm.load(name), '.')",
        cwd=tmp_path,
        PYTHONHASHSEED=hash_seed,
    )
    fresh, committed = contents(tmp_path), contents(GENERATED)
    assert fresh.keys() == committed.keys()
    for name in fresh:
        difference = "".join(
            difflib.unified_diff(
                committed[name].splitlines(True), fresh[name].splitlines(True), name, name
            )
        )
        assert not difference, f"Run `make generated`.\n{difference[:3000]}"


def test_a_typed_network_works_without_symscm(model, tmp_path):
    package = symscm.generate(model(TYPED, "my-pathway"), tmp_path / "generated")
    assert package.name == "my_pathway"
    blocked = (
        "import sys; sys.modules.update(dict.fromkeys(['symscm', 'symscm_templates', 'jinja2', "
        "'pandas', 'xarray', 'networkx']))\n"
    )
    run = (
        "print(gillespie.simulate([80], 500, seed=1, do={'L': 0.5})[:, 0, "
        "gillespie.SPECIES.index('mRNA')].mean())\n"
    )
    question = (
        "print(scm.counterfactual({'Rs': 40, 'Kinp': 89, 'mRNA': 40}, {'L': 0.5}, "
        "seed=0)['mRNA'].mean().item()); scm.model()"
    )
    imports = "from generated.my_pathway import gillespie, scm\n"
    means = python(blocked + imports + run + question, cwd=tmp_path).split()
    assert list(map(float, means)) == pytest.approx([18] * 2, abs=1)


def test_the_compiled_loop_is_cached_and_serves_any_rates(mapk, tmp_path):
    code = (
        "import gillespie as g; g.simulate([1], do={}); s = g.driver(1, False).__wrapped__.stats; "
        "print(len(s.cache_hits), len(s.cache_misses))"
    )
    assert python(code.format({}), cwd=symscm.generate(mapk, tmp_path)) == "0 1\n"
    assert (
        python(code.format({"K3": 5, "v_inh_K": 2}), cwd=symscm.generate(mapk, tmp_path)) == "1 0\n"
    )


def test_two_processes_generate_and_compile_at_once(tmp_path):
    code = (
        "import symscm; n = symscm.load('igf'); symscm.generate(n, '.'); "
        "print(symscm.simulate(n, [5], seed=0)['Erk'].item())"
    )
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"SYMSCM_CACHE": str(tmp_path / "cache")},
        "stdout": subprocess.PIPE,
    }
    running = [subprocess.Popen([sys.executable, "-c", code], **options) for _ in range(2)]
    outputs = [(process.communicate()[0], process.returncode) for process in running]
    assert outputs[0] == outputs[1] and outputs[0][1] == 0
    assert contents(tmp_path / "igf") == contents(GENERATED / "igf")


def test_a_package_has_only_the_solvers_that_it_needs():
    plain, gene = (
        generated(name) / "_runtime" / "scm" / "master.py" for name in ("mapk", "telegraph")
    )
    assert gene.exists() and not plain.exists()


@pytest.mark.parametrize("text", ["mine = 1\n", None])
def test_a_users_file_is_never_overwritten(mapk, tmp_path, text):
    package = symscm.generate(mapk, tmp_path)
    (package / "scm.py").write_text(text or (package / "scm.py").read_text() + "# my edit\n")
    before = contents(package)
    with pytest.raises(SymscmError, match="scm.py was not written by symscm"):
        symscm.generate(mapk.with_parameters({"v_inh_K": 3}), tmp_path)
    assert contents(package) == before


@pytest.mark.parametrize(
    "fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
@pytest.mark.parametrize("earlier", [True, False])
def test_a_failure_leaves_earlier_output_whole(mapk, tmp_path, monkeypatch, fault, earlier):
    if earlier:
        (symscm.generate(mapk, tmp_path) / "notes.txt").write_text("mine")
    before, write = contents(tmp_path), Path.write_bytes

    def failing(path, data):
        write(path, data[:50] if "derivation" in path.name else data)
        if "derivation" in path.name:
            raise fault

    monkeypatch.setattr(Path, "write_bytes", failing)
    with pytest.raises((SymscmError, KeyboardInterrupt)):
        symscm.generate(mapk.with_parameters({"v_inh_K": 3}), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_killed_process_never_leaves_a_mixed_package(mapk, tmp_path, renames):
    changed = mapk.with_parameters({"v_inh_K": 3})
    old, new = (
        contents(symscm.generate(network, tmp_path / at))
        for network, at in ((mapk, "work"), (changed, "new"))
    )
    code = f"""
import itertools, os, symscm
replace, count = os.replace, itertools.count()
os.replace = lambda a, b: os._exit(0) if "work" in str(b) and next(count) == {renames} else replace(a, b)
symscm.generate(symscm.load("mapk").with_parameters({{"v_inh_K": 3}}), "work")"""
    python(code, cwd=tmp_path)
    assert contents(tmp_path / "work" / "mapk") in (old, new, {})
    assert contents(symscm.generate(changed, tmp_path / "work")) == new
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["mapk"]


def test_without_an_equilibrium_only_the_simulator_is_written(model, tmp_path):
    symscm.generate(model("=> X; 1; X => ; X; X = 0"), tmp_path)
    with pytest.warns(SymscmWarning, match="Only the simulator.*grows"):
        package = symscm.generate(model("=> X; 1; X = 0"), tmp_path)
    assert {name for name in contents(package) if "/" not in name} == {
        "__init__.py",
        "gillespie.py",
    }


def test_the_cache_is_private_and_tied_to_the_build(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMSCM_CACHE", str(tmp_path))
    folder = storage.cache_folder()
    assert folder.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(storage, "_build_hash", lambda: "later")
    (tmp_path / "later").mkdir()
    (tmp_path / "later").chmod(0o777)
    with pytest.raises(SymscmError, match="open to other users"):
        storage.cache_folder()


def test_names_stay_text(tmp_path):
    marker = tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w')"
    off, on, rate = (
        sympy.Symbol(text) for text in (f'"""; {code}; """', f"'+{code}+'\\", "{{ 7*7 }} é-1")
    )
    reactions = [Reaction(off, on, rate * off, f"\n{code}\n"), Reaction(on, off, on**2, '"')]
    package = symscm.generate(
        Network(f'../"""\n{code}', reactions, {off: 9, on: 0}, {rate: 2}), tmp_path / "out"
    )
    assert package.parent == tmp_path / "out"
    for file in ("scm.py", "gillespie.py"):
        calls = [
            node
            for node in ast.walk(ast.parse((package / file).read_text("utf-8")))
            if isinstance(node, ast.Name)
        ]
        assert "open" not in {node.id for node in calls}
        assert (off.name, on.name) == import_file(package / file).SPECIES
    assert import_file(package / "scm.py").means({rate.name: 0})[off.name] == 9
    assert not marker.exists()


def test_floats_round_trip(tmp_path):
    x, k = sympy.symbols("x k")
    network = Network(
        "n", [Reaction(None, x, (0.1 + 0.2) * k), Reaction(x, None, x)], {x: 0}, {k: 1 / 3}
    )
    simulator = import_file(symscm.generate(network, tmp_path) / "gillespie.py")
    assert simulator.REACTIONS[0].rate(1.0) == 0.1 + 0.2 and simulator.VALUES["k"] == 1 / 3


@st.composite
def networks(draw):
    """Every species is made and decays, so most have an equilibrium; the rest is arbitrary."""
    species = sympy.symbols(f"s:{draw(st.integers(1, 4))}")
    number, any_species = (
        st.integers(1, 30).map(lambda tenths: tenths / 10),
        st.sampled_from(species),
    )
    reactions = [
        r
        for s in species
        for r in (Reaction(None, s, 40 * draw(number)), Reaction(s, None, s * draw(number)))
    ]
    for _ in range(draw(st.integers(0, 4))):
        first, second, third, rate = (
            draw(any_species),
            draw(any_species),
            draw(any_species),
            draw(number),
        )
        shapes = [
            Reaction(first, second, rate * first),
            Reaction(first + second, third, rate * first * second / 100),
            Reaction(None, first, 30 * rate / (1 + (second / 40) ** 2)),
            Reaction(first, second, 9 * rate * first / (20 + first)),
            Reaction(first, second, rate * (first - second / 2), reversible=True),
        ]
        reactions.append(draw(st.sampled_from(shapes)))
    return Network("random", reactions, {s: draw(st.integers(0, 50)) for s in species})


@given(networks())
@pytest.mark.filterwarnings("ignore::symscm.SymscmWarning")
def test_random_networks_go_through_the_whole_pipeline(tmp_path_factory, network):
    package = symscm.generate(network, tmp_path_factory.mktemp("random"))
    scm, gillespie = import_file(package / "scm.py"), import_file(package / "gillespie.py")
    process = gillespie.simulate([150], 1500, seed=0)[:, 0]
    derived = np.stack([amounts.numpy() for amounts in scm.sample(1500, seed=0).values()], -1)
    assert (abs(process.mean(0) - derived.mean(0)) < 0.25 * process.std(0)).all()
    cell = dict(zip(gillespie.SPECIES, process[0], strict=True))
    for method in ("auto", "gaussian"):
        answer = symscm.counterfactual(network, cell, {"s0": 5}, 20, method, seed=0)
        assert (answer.samples["s0"] == 5).all() and answer.samples.to_dataarray().notnull().all()


def test_a_full_disk_does_not_stop_the_simulator(model, monkeypatch):
    from numba.core.caching import IndexDataCacheFile

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full)
    assert symscm.simulate(model("X => ; 77*X; X = 5"), [9])["X"].item() == 0
