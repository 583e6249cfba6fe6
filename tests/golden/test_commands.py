import json

import numpy as np
import onnx

from tests import planted
from tests.cli.harness import refinterp
from tests.golden.folders import contents, dense_net, read_pb
from tests.models import normal, single_node


def test_golden_then_verify(tmp_path):
    onnx.save(dense_net(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", normal(2, 6))
    flags = "--inputs x.npy --count 2 --seed 7 --intermediates --npz --raw"
    done = refinterp(tmp_path, f"golden m.onnx -o a {flags}")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("wrote a: 3 data sets of 1 input, 1 output, 2 intermediates")
    np.testing.assert_array_equal(read_pb(tmp_path / "a/test_data_set_0/input_0.pb"), normal(2, 6))
    first = contents(tmp_path / "a")
    assert refinterp(tmp_path, "golden m.onnx -o a").returncode == 2
    assert refinterp(tmp_path, f"golden {tmp_path}/m.onnx -o {tmp_path}/a {flags} --force").returncode == 0
    assert contents(tmp_path / "a") == first

    faults = f'{planted.TARGET}:faults={{"wrong":["product"]}}'
    reports = "--json r.json --html r.html --junit r.xml --repro repro"
    done = refinterp(tmp_path, f"verify a -t onnxruntime -t {planted.TARGET} --option {faults} {reports}")
    assert done.returncode == 1 and "MatMul product" in done.stdout
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [(result["verdict"], len(result["findings"])) for result in results] == [("pass", 0), ("fail", 1)]
    assert [path.name for path in (tmp_path / "repro").iterdir()] == ["product"]
    assert "product" in (tmp_path / "r.html").read_text() and "product" in (tmp_path / "r.xml").read_text()

    done = refinterp(tmp_path, "verify a --json a/manifest.json")
    assert done.returncode == 2 and contents(tmp_path / "a") == first


def test_a_poor_golden_warns_and_is_incomplete(tmp_path):
    onnx.save(single_node("RandomUniformLike", normal(50))[0], tmp_path / "m.onnx")
    done = refinterp(tmp_path, "golden m.onnx -o a")
    assert done.returncode == 0 and "warning: output 'y0' has no allowance" in done.stderr
    assert refinterp(tmp_path, "verify a").returncode == 3
