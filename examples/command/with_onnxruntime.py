"""ONNX Runtime as a program: refinterp check model.onnx -t 'command:python with_onnxruntime.py'"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
from onnx import numpy_helper

folder = Path(sys.argv[-1])
data = folder / "test_data_set_0"
options = onnxruntime.SessionOptions()
if "optimize 0" in (folder / "request.txt").read_text().splitlines():
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
inputs = [onnx.load_tensor(path) for path in data.glob("input_*.pb")]
outputs = session.run(None, {tensor.name: numpy_helper.to_array(tensor) for tensor in inputs})
for position, output in enumerate(outputs):
    onnx.save_tensor(numpy_helper.from_array(output), data / f"output_{position}.pb")
