"""A lower precision than the model declares, which someone has asked for."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from refinterp.model.dtypes import is_float, precision
from refinterp.model.graph import Model, Node

Format: TypeAlias = Literal["float32", "tf32", "float16", "bfloat16", "int8"]

_TYPES = {
    "float32": np.float32,
    "tf32": np.float16,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "int8": np.int8,
}
"""TF32 has the digits of float16."""


@dataclass(frozen=True)
class Lowering:
    """TF32 rounds the operands of matrix products. A half type may hold any tensor. Int8 is for the activations of a
    MatMul whose weights are dequantised in the graph, or of a node whose own attributes ask for it."""

    format: Format
    asked_by: str
    """The flag or the option, as a user would write it."""

    @property
    def stores(self) -> bool:
        """Whether tensors are kept in the format from node to node."""
        return self.format in ("float32", "float16", "bfloat16")

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_TYPES[self.format])

    def working_type(self, declared: np.dtype, *, has_products: bool) -> np.dtype | None:
        """The type whose precision a node gets in place of the declared one, if any."""
        if not (self.stores or (self.format == "tf32" and has_products and declared == np.float32)):
            return None
        return self.dtype if is_float(declared) and precision(self.dtype).unit > precision(declared).unit else None

    def quantises_input_of(self, node: Node, model: Model) -> bool:
        if self.format != "int8" or node.op_type not in ("MatMul", "Gemm"):
            return False
        activations, weights = (model.producers.get(name) for name in node.inputs[:2])
        is_dequantised = [other is not None and other.op_type == "DequantizeLinear" for other in (activations, weights)]
        return is_dequantised == [False, True] and weights is not None and weights.inputs[0] in model.weights
