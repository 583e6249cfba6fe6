"""An LSTM whose products are taken in 8 bits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Step, by_sensitivity
from refinterp.oracle.context import Context, Convention
from refinterp.oracle.ops.microsoft.parts import require_shape
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.quantization import dynamic_quantize_linear, real
from refinterp.oracle.ops.recurrent import lstm

UNREACHED_STEPS = Convention(
    "com.microsoft.DynamicQuantizeLSTM",
    "whether steps of X beyond the longest sequence count towards its scale",
    "they don't",
)


def _weights(name: str, codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """In floats, and in the standard operator's layout."""
    if codes.ndim != 3:
        raise InvalidNode(f"{name} must have three axes, but has the shape {list(codes.shape)}")
    for suffix, parameter in (("scale", scale), ("zero_point", zero)):
        require_shape(f"{name}_{suffix}", parameter, codes.shape[:1], codes.shape[::2])
    per_gate = (len(codes), -1, 1)
    return (real(codes).swapaxes(1, 2) - zero.reshape(per_gate)) * scale.reshape(per_gate)


def _input_in_bytes(x: Tensor, lengths: Tensor | None, ctx: Context) -> Tensor:
    """The steps share one scale, as after DynamicQuantizeLinear. One that no sequence reaches is not even read."""
    if x.ndim != 3:
        raise InvalidNode(f"X must have three axes, but has the shape {list(x.shape)}")
    reached = len(x) if lengths is None else int(lengths.max(initial=1))
    if reached < len(x):
        ctx.relies_on(UNREACHED_STEPS)
    codes, scale, zero = dynamic_quantize_linear(x[:reached])
    return np.concatenate([k.mul(real(codes) - zero, scale), x[reached:]])


def _state_in_bytes(h: Tensor) -> Tensor:
    """The document doesn't say which rows of the state share a scale, and threads may split them in any way. Besides,
    one element that takes the other step at a tie changes every later rounding. So the oracle leaves the state as it
    is, and only the twin rounds it, with the coarsest scale.
    """
    return k.through_int8(h.reshape(1, -1), max(h.size, 1)).reshape(h.shape)


def _products(step: Step) -> int:
    return 4 * int(step.inputs[1].shape[1] + step.inputs[2].shape[1])


@vendor("DynamicQuantizeLSTM", allowance=replace(by_sensitivity, products=_products), outputs=("Y", "Y_h", "Y_c"))
def dynamic_quantize_lstm(
    X: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    P: Tensor | None,
    W_scale: Tensor,
    W_zero_point: Tensor,
    R_scale: Tensor,
    R_zero_point: Tensor,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    ctx: Context,
) -> tuple[Tensor, ...]:
    x = _input_in_bytes(X, sequence_lens, ctx)
    w, r = _weights("W", W, W_scale, W_zero_point), _weights("R", R, R_scale, R_zero_point)
    attributes: dict[str, Any] = {
        "activation_alpha": activation_alpha,
        "activation_beta": activation_beta,
        "activations": activations,
        "clip": clip,
        "direction": direction,
        "hidden_size": hidden_size,
        "input_forget": input_forget,
    }
    return lstm(x, w, r, B, sequence_lens, initial_h, initial_c, P, ctx=ctx, as_operand=_state_in_bytes, **attributes)
