"""How small an error the judge sees, by operator and type: python -m benchmarks.sharpness

Each node's right result is multiplied by 1 + e, for both signs of e. The table gives the smallest |e| that fails, found
by bisection, and in brackets the sharpness that the check of the right result reports.
"""

import ml_dtypes
import numpy as np
from onnx import ValueInfoProto, helper

import refinterp
from refinterp.text import percent

TYPES = (np.float32, np.float16, ml_dtypes.bfloat16)
NODES: list[tuple[str, str, list[tuple[int, ...]]]] = [
    ("Add", "", [(16, 768)] * 2),
    ("Gelu", "", [(16, 768)]),
    ("LayerNormalization", "rows of 768", [(16, 768), (768,)]),
    ("Softmax", "rows of 4,096", [(16, 4096)]),
    ("MatMul", "768 terms", [(16, 768), (768, 128)]),
    ("MatMul", "4,096 terms", [(16, 4096), (4096, 128)]),
    ("Conv", "2,304 terms", [(1, 256, 12, 12), (32, 256, 3, 3)]),
    ("GlobalAveragePool", "4,096 terms", [(1, 16, 4096)]),
    ("Attention", "128 keys", [(1, 2, 128, 64)] * 3),
]


def measure(op_type: str, shapes: list[tuple[int, ...]], dtype: type) -> str:
    generator, code = np.random.default_rng(0), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    feeds: dict[str, np.ndarray] = {
        f"x{i}": generator.standard_normal(shape).astype(dtype) for i, shape in enumerate(shapes)
    }
    inputs = [helper.make_tensor_value_info(name, code, x.shape) for name, x in feeds.items()]
    graph = helper.make_graph(
        [helper.make_node(op_type, list(feeds), ["y"])], "one", inputs, [ValueInfoProto(name="y")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    right = refinterp.Interpreter(model).run(feeds)["y"]

    def passing(error: float) -> refinterp.Report | None:
        try:
            return refinterp.testing.assert_conforms(model, inputs=feeds, outputs=(right * (1 + error)).astype(dtype))
        except AssertionError:
            return None

    low, high = 1e-9, 0.2
    while high > 1.05 * low:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if passing(middle) or passing(-middle) else (low, middle)
    report = passing(0)
    return f"{percent(high)} ({percent(report.results[0].sharpness or 0) if report else 'it fails'})"


if __name__ == "__main__":
    print("| Node | float32 | float16 | bfloat16 |\n| --- | --- | --- | --- |")
    for op_type, size, shapes in NODES:
        cells = [measure(op_type, shapes, dtype) for dtype in TYPES]
        print("|", " | ".join([", ".join(filter(None, [op_type, size])), *cells]), "|", flush=True)
