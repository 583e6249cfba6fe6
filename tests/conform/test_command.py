import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from refinterp.cache import cache_folder
from refinterp.checking.settings import Settings
from refinterp.conform import node_tests, suite
from refinterp.conform.run import run_suite
from refinterp.errors import BadInput
from refinterp.model.values import identical
from refinterp.report import json_file, terminal
from refinterp.report.matrix_terminal import MatrixPage
from tests.cli.harness import refinterp

BACKEND = "backend:tests.conform.backend"


def conform(folder, words):
    """Shares the node tests, which take seconds to generate."""
    node_tests.operators()
    (folder / ".cache").mkdir(exist_ok=True)
    if not (link := folder / ".cache" / "node-tests").exists():
        link.symlink_to(cache_folder() / "node-tests")
    return refinterp(folder, f"conform {words}")


def results(path):
    return {(result["model"], result["target"]): result for result in json.loads(path.read_text())["results"]}


def test_a_right_target_passes():
    report = run_suite([], ["Not", "Xor"], Settings(), cases=3)
    assert report.exit_status == 0
    headline, tally, *_ = terminal.render(report, layout=MatrixPage).splitlines()
    assert headline.endswith("no fault in 2 of 2 operators")
    assert tally == "  12 cases: 12 right"


def test_a_fault_is_shrunk_explained_and_reproduced(tmp_path):
    run = conform(
        tmp_path, f"-t {BACKEND} --option habits=HardSigmoid --ops HardSigmoid --cases 8 --json r.json --repro repro"
    )
    assert run.returncode == 1
    assert "behaves as if beta=1" in run.stdout
    [result] = results(tmp_path / "r.json").values()
    first, *others = (finding for finding in result["findings"] if finding["kind"] == "wrong")
    assert others
    assert all(finding["cause"] == first["cause"] and not finding["reproducer"] for finding in others)
    folder = tmp_path / first["reproducer"]
    assert not onnx.load(folder / "model.onnx").graph.node[0].attribute
    script = subprocess.run([sys.executable, folder / "reproduce.py"], env={"PYTHONPATH": Path(__file__).parents[2]})
    assert script.returncode == 1


def test_the_matrix_tells_the_four_states_apart_in_every_format(tmp_path):
    targets = f"-t onnxruntime -t {BACKEND} --option {BACKEND}:habits=Floor,Not,Xor"
    run = conform(tmp_path, f"{targets} --ops Floor,Not,Or,Xor --cases 1 --html r.html --junit r.xml")
    rows = {words[0]: " ".join(words[1:]) for words in map(str.split, run.stdout.splitlines()) if len(words) == 9}
    assert rows["Not"] == "2 of 2 right 2 of 2 unsupported"
    assert rows["Or"] == "2 of 2 right 2 of 2 right"
    assert rows["Xor"] == "2 of 2 right 2 of 2 crashed"
    assert rows["Floor"].endswith("wrong")
    assert all(text in (tmp_path / "r.html").read_text() for text in ("2 of 2 crashed", "no Not here"))
    assert 'type="crashed"' in (tmp_path / "r.xml").read_text()


@pytest.mark.slow
def test_a_baseline_excuses_only_what_it_holds(tmp_path):
    words = f"-t {BACKEND} --ops Floor,Not --cases 1 --option habits=Floor"
    old = run_suite([BACKEND], ["Floor", "Not"], Settings(options={"habits": "Floor"}), cases=1)
    assert old.exit_status == 1
    (tmp_path / "old.json").write_text(json_file.render(old))
    assert conform(tmp_path, f"{words} --baseline old.json").returncode == 0
    worse = conform(tmp_path, f"{words},Not --baseline old.json")
    assert worse.returncode == 1
    assert "1 regression" in worse.stdout


@pytest.mark.slow
def test_a_dead_process_costs_only_its_operator(tmp_path):
    run = conform(tmp_path, f"-t {BACKEND} --option habits=And --ops And,Not,Or --cases 1 --jobs 2 --json r.json")
    verdicts = {operator: result["verdict"] for (operator, _), result in results(tmp_path / "r.json").items()}
    assert verdicts == {"And": "incomplete", "Not": "pass", "Or": "pass"}
    assert run.returncode == 3


@pytest.mark.parametrize(
    ("target", "operator", "message"),
    [
        ("onnxruntime", "maxpool", "did you mean MaxPool"),
        ("recorded:x.npz", "Not", "needs a framework"),
        ("backend:no_such_module", "Not", "no_such_module"),
    ],
)
def test_bad_input(target, operator, message):
    with pytest.raises(BadInput, match=message):
        run_suite([target], [operator], Settings())


def test_an_empty_list_of_operators_is_not_all_of_them(tmp_path):
    run = refinterp(tmp_path, "conform --ops ,")
    assert run.returncode == 2
    assert "names no operator" in run.stderr


def test_a_vendors_operators_are_selected_by_name_by_domain_or_for_a_target_that_has_them():
    own = set(suite.select(["com.microsoft"]))
    assert {"com.microsoft.MatMulNBits", "com.microsoft.Gelu", "SimplifiedLayerNormalization"} <= own
    assert own.isdisjoint(suite.select([]))
    assert set(suite.select([], ["com.microsoft"])) == own.union(suite.select([]))
    assert suite.select(["Gelu", "BiasGelu"]) == ["Gelu", "com.microsoft.BiasGelu"]


def test_a_chain_is_selected_with_all_of_its_operators():
    assert suite.select(["Pad", "MaxPool"]) == ["MaxPool", "Pad", "Pad+MaxPool"]
    assert suite.select(["Pad+MaxPool"]) == ["Pad+MaxPool"]


def test_a_case_depends_on_the_seed_but_not_on_the_number_of_cases():
    few, many, other = (suite.cases_of("Conv+Add", seed, number)[0] for seed, number in [(0, 1), (0, 3), (1, 1)])
    assert few.model.to_proto() == many.model.to_proto()
    assert few.model.name != other.model.name
    assert not identical(list(few.feeds.values()), list(other.feeds.values()))


@pytest.mark.slow
def test_mxnets_silent_faults_are_found():

    found = {
        result.model: {finding.explanation for finding in result.findings}
        for result in run_suite(["mxnet"], (), Settings(), jobs=2).results
        if "+" not in result.model and any(finding.kind == "wrong" for finding in result.findings)
    }
    assert len(found) >= 12
    assert "behaves as if count_include_pad=1" in found["AveragePool"]
    assert "behaves as if epsilon=0.001" in found["BatchNormalization"]
    assert "behaves as if ceil_mode=0" in found["MaxPool"]
    assert "Gather" in found


@pytest.mark.slow
def test_chains_tempt_an_old_optimiser():

    for result in run_suite(["onnxruntime@1.20.1"], ["Pad+MaxPool", "Cast+Cast"], Settings()).results:
        assert "optimizer" in {finding.kind for finding in result.findings}, result.model
