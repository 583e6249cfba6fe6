"""A model too large for one protobuf."""

import json
import subprocess
import sys
import time

import numpy as np
import onnx
import psutil
import pytest

from tests.models import make_model, node, normal

SIDE, LAYERS = 8192, 9


def save_large_model(folder):
    nodes = [node("MatMul", f"h{layer}, w{layer}", f"h{layer + 1}") for layer in range(LAYERS)]
    model = make_model(nodes, {"h0": normal(4, SIDE)})
    with open(folder / "weights.bin", "wb") as file:
        for layer in range(LAYERS):
            weight = (np.random.default_rng(layer).random((SIDE, SIDE), np.float32) - 0.5) / 26
            tensor = model.graph.initializer.add(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=weight.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": weight.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return (folder / "weights.bin").stat().st_size


def resident_bytes(process):
    """Of the process and its workers. Mapped files count, once for each process that maps them."""
    try:
        return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


@pytest.mark.slow
def test_over_two_gigabytes_are_checked_in_three_times_their_size(tmp_path):
    size = save_large_model(tmp_path)
    assert size > 2**31
    try:
        command = [sys.executable, "-m", "refinterp", "check", "model.onnx", "--json", "report.json"]
        process, peak = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(0.02)
    finally:
        (tmp_path / "weights.bin").unlink()
    [result] = json.loads((tmp_path / "report.json").read_text())["results"]
    assert (result["verdict"], result["judged"]) == ("pass", LAYERS)
    print(f"peak memory: {peak / size:.2f} times the model")
    assert size / 2 < peak <= 3 * size
