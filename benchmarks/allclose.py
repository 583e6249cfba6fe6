"""What people do without refinterp: run onnxruntime with every tensor exposed and onnx.reference, and compare."""

import os
import sys

import numpy as np
import onnx


def every_tensor(model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Makes every tensor an output of `model`, and runs it on onnxruntime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    names = [name for node in model.graph.node for name in node.output]
    exposed = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in exposed)
    return dict(zip(names, onnxruntime.InferenceSession(model.SerializeToString()).run(names, inputs), strict=True))


def main(path: str, feeds: str) -> None:
    from onnx.reference import ReferenceEvaluator

    model, inputs = onnx.load(path), dict(np.load(feeds))
    actual = every_tensor(model, inputs)
    expected = ReferenceEvaluator(model).run(list(actual), inputs)
    close = [np.allclose(a, b, rtol=1e-3, atol=1e-7) for a, b in zip(actual.values(), expected, strict=True)]
    print(f"{sum(close)} of {len(close)} tensors are close")


if __name__ == "__main__":
    main(*sys.argv[1:])
