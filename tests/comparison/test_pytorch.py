"""Faults of the real torch 2.13's exporters, and sound exports. The original is a live module, or its .pt2 file."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from scripts.fetch_models import torch_python
from tests.cli.harness import refinterp
from tests.models import normal

pytestmark = pytest.mark.slow
FAULTS = {
    "pool": ("aten.avg_pool2d", "1", "divisor_override=4"),
    "resize": ("aten._upsample_bilinear2d_aa", "1", "antialias=True"),
    "scatter_mean": ("aten.scatter_reduce", "1", '"mean"'),
    "masked_row": ("aten._safe_softmax", "", "attn_mask=mask"),
    "branch_on_data": ("aten.mul", "1", "x.abs().max() > 20"),
    "scale_by_size": ("aten.div", "1", "int(x.shape[-1])"),
}
SOUND = ["sound", "sound_legacy", "halves", "rms_norm", "conditional"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("live"), Path(__file__).parent / "scripts" / "live_modules.py"
    [packages] = torch_python().parents[1].glob("lib/python*/site-packages")
    done = subprocess.run([sys.executable, script, packages, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


def found(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_live_modules(folder):
    """One test, so that one process exports them all."""
    for name, (operator, module, code) in FAULTS.items():
        [finding] = found(folder, name)["findings"]
        place = finding["source"][-1]
        assert (finding["kind"], place["module"]) == ("conversion", module), name
        assert place["operator"].startswith(operator), name
        assert code in place["line"], name
        assert len(finding["nodes"]) <= 3, name
    assert "large values" in found(folder, "branch_on_data")["findings"][0]["trigger"]
    assert {name: found(folder, name)["verdict"] for name in SOUND} == dict.fromkeys(SOUND, "pass")
    assert all(found(folder, name)["is_unchanged"] for name in [*FAULTS, *SOUND])
    assert "training mode" in found(folder, "sound")["notes"][0]

    np.savez(folder / "mask.npz", x=normal(1, 2, 8, 8), mask=np.tri(8, k=-1, dtype=bool))
    for name in "pool", "resize", "scatter_mean", "masked_row", "sound":
        inputs = "--inputs mask.npz" * (name == "masked_row")
        done = refinterp(folder, f"compare {name}.pt2 {name}.onnx {inputs} --python", torch_python())
        assert done.returncode == (name in FAULTS), done.stdout + done.stderr
        assert ("conversion:" in done.stdout) == ("live_modules.py:" in done.stdout) == (name in FAULTS), done.stdout
        assert done.stdout.count("conversion:") <= 1, done.stdout
