"""onnxruntime behind the onnx.backend API. A node whose name starts with one of these words misbehaves."""

import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import onnxruntime


def prepare(model, device="CPU", mended=""):
    print("noise from the framework", flush=True)
    os.write(2, b"noise from the framework\n")
    for node in model.graph.node:
        if node.name.startswith("wrong") and node.name != mended:
            node.op_type = "Abs"
        if node.name.startswith("refuse"):
            raise NotImplementedError(f"no kernel for {node.name}")
        if node.name.startswith("crash"):
            os.kill(os.getpid(), signal.SIGSEGV)
        while node.name.startswith("hang") and not Path("go").exists():
            Path("hanging").touch()
            time.sleep(0.1)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [info.name for info in session.get_inputs()]
    return SimpleNamespace(run=lambda inputs: session.run(None, dict(zip(names, inputs, strict=True))))
