"""RNN, GRU and LSTM: three cells, and the loop over time that they share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Step, by_sensitivity
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.activations import hard_sigmoid, leaky_relu, relu, softsign
from refinterp.oracle.ops.experimental import affine, scaled_tanh
from refinterp.oracle.registry import Stored, operator

CLIPPED_CELL = Reading(
    "LSTM",
    "Does `clip` also bound the cell state on its way into the activation h?",
    default="it bounds only the gates' inputs",
    alternative="it bounds that too",
)
COUPLED_GATES = Reading(
    "LSTM",
    "How does `input_forget` couple the gates?",
    default="the forget gate is 1 minus the input gate",
    alternative="the input gate is 1 minus the forget gate",
)
EMPTY_SEQUENCE = Reading(
    "RNN, GRU, LSTM",
    "What is the last state of a sequence of length 0?",
    default="the initial state",
    alternative="zero",
)

Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]
"""The hidden state, then an LSTM's cell state."""
Cell = Callable[[Tensor, State], State]
"""Takes one step's input, already multiplied by W, and the state before that step."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float | None]]] = {
    "relu": (relu, {}),
    "tanh": (k.tanh, {}),
    "sigmoid": (k.sigmoid, {}),
    "affine": (affine, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: np.where(x >= alpha, x, 0.0), {"alpha": 1.0}),
    "scaledtanh": (scaled_tanh, {"alpha": None, "beta": None}),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    # An honest kernel may take e^x - 1 and log(1 + e^x) as written, so these round at the size of 1.
    "elu": (lambda x, alpha: np.where(x >= 0, x, k.mul(k.sub(k.exp(x), 1.0), alpha)), {"alpha": 1.0}),
    "softsign": (softsign, {}),
    "softplus": (lambda x: k.add(k.maximum(x, 0.0), k.log(k.add(k.exp(-np.abs(x)), 1.0))), {}),
}
"""Each function with its parameters' defaults, which are those of the operator of the same name."""


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> Iterator[Activation]:
    """Each function takes the next alpha and the next beta only if it uses one."""
    supply = {"alpha": iter(alphas), "beta": iter(betas)}
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise InvalidNode(f"there is no activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        values = {key: next(supply[key], default) for key, default in defaults.items()}
        if None in values.values():
            raise InvalidNode(f"{name} has no defaults for activation_alpha and activation_beta")
        yield partial(function, **{key: float(np.float32(value)) for key, value in values.items()})


@dataclass(frozen=True)
class _Direction:
    """What a cell needs of one direction."""

    index: int
    recurrence: Tensor
    """R transposed."""
    recurrence_bias: Tensor
    activations: Sequence[Activation]
    clip: float | None
    as_operand: Activation
    """What the state goes through before it is multiplied by R."""

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else np.clip(x, -self.clip, self.clip)

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](self.clipped(x))

    def recur(self, h: Tensor) -> Tensor:
        return k.add(k.matmul(self.as_operand(h), self.recurrence), self.recurrence_bias)


def _shaped(name: str, x: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    """An optional input, which defaults to zeros."""
    if x is not None and x.shape != shape:
        raise InvalidNode(f"{name} must have the shape {list(shape)}, not {list(x.shape)}")
    return np.zeros(shape) if x is None else x


def _scan(cell: Cell, inputs: Tensor, state: State, lengths: Tensor, *, reverse: bool) -> tuple[Tensor, State]:
    """Beyond its length, a sequence keeps its state and gives zeros. So in reverse, each starts at its own end."""
    y = np.zeros((len(inputs), *state[0].shape))
    work.spend(int(lengths.max(initial=0)) * (2 * work.PYTHON_STEP + 4 * state[0].size * state[0].shape[-1]))
    for t in range(lengths.max(initial=0))[:: -1 if reverse else 1]:
        running, following = (t < lengths)[:, None], cell(inputs[t], state)
        np.copyto(y[t], following[0], where=running)
        state = tuple(np.where(running, new, old) for new, old in zip(following, state, strict=True))
    return y, state


def _run(
    make_cell: Callable[[_Direction], Cell],
    gates: int,
    default_activations: list[str],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    *,
    ctx: Context,
    direction: str,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,  # only says whether Y may be left unnamed
    as_operand: Activation = np.asarray,
) -> tuple[Tensor, ...]:
    x, w, r, bias, lengths = inputs
    if direction not in ("forward", "foward", "reverse", "bidirectional"):  # GRU-1's schema misspells its default
        raise InvalidNode(f"direction can't be {direction!r}")
    if layout not in (0, 1) or (clip is not None and clip < 0):
        raise InvalidNode("layout must be 0 or 1, and clip can't be negative")
    if layout:
        x, initial = x.swapaxes(0, 1), [None if state is None else state.swapaxes(0, 1) for state in initial]
    (steps, batch, width), count = x.shape, 1 + (direction == "bidirectional")
    hidden, per_direction = r.shape[-1] if hidden_size is None else hidden_size, len(default_activations)
    w, r = _shaped("W", w, (count, gates * hidden, width)), _shaped("R", r, (count, gates * hidden, hidden))
    require_size((max(steps, 1), count, batch, gates * hidden))
    biases = _shaped("B", bias, (count, 2 * gates * hidden)).reshape(count, 2, gates * hidden)
    states = [_shaped("an initial state", state, (count, batch, hidden)) for state in initial]
    lengths = np.full(batch, steps) if lengths is None else _shaped("sequence_lens", lengths, (batch,))
    if ((lengths < 0) | (lengths > steps)).any():
        raise InvalidNode(f"sequence_lens must be between 0 and {steps}")
    functions = list(_activations(activations or default_activations * count, activation_alpha, activation_beta))
    if len(functions) not in (per_direction * count, 2 if gates == 1 else 0):  # RNN's default lists two
        raise InvalidNode(f"it needs {per_direction * count} activations, not {len(functions)}")

    runs = []
    for index in range(count):
        own = functions[index * per_direction : (index + 1) * per_direction]
        cell = make_cell(_Direction(index, r[index].T, biases[index, 1], own, clip, as_operand))
        projected = k.add(k.matmul(x.reshape(steps * batch, width), w[index].T), biases[index, 0])
        start, reverse = tuple(state[index] for state in states), direction == "reverse" or index == 1
        runs.append(_scan(cell, projected.reshape(steps, batch, gates * hidden), start, lengths, reverse=reverse))
    sequences, finals = zip(*runs, strict=True)
    y, last = np.stack(sequences, axis=1), np.stack([np.stack(state) for state in finals], axis=1)
    if last[:, :, lengths == 0].any() and ctx.takes(EMPTY_SEQUENCE):
        last[:, :, lengths == 0] = 0
    return (y.transpose(2, 0, 1, 3), *last.swapaxes(1, 2)) if layout else (y, *last)


def _products(step: Step) -> int:
    """Each element of the state takes a row of W and of R for each of its gates."""
    _, rows, hidden = step.inputs[2].shape
    return int(rows // max(hidden, 1) * (step.inputs[1].shape[2] + hidden))


_recurrence = replace(by_sensitivity, products=_products)


@operator("RNN", versions=(1, 7, 14, 22), allowance=_recurrence)
def rnn(
    x: Tensor,
    w: Stored,
    r: Stored,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    ctx: Context,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(direction: _Direction) -> Cell:
        return lambda projected, state: (direction.activate(0, k.add(projected, direction.recur(state[0]))),)

    return _run(cell, 1, ["Tanh"], (x, w, r, bias, lengths), [initial_h], ctx=ctx, **attributes)


def _gru_cell(direction: _Direction, linear_before_reset: int) -> Cell:
    hidden = len(direction.recurrence)
    for_gates, for_hidden = np.split(direction.recurrence, [2 * hidden], axis=1)
    gates_bias, hidden_bias = np.split(direction.recurrence_bias, [2 * hidden])

    def step(projected: Tensor, state: State) -> State:
        (h,) = state
        gates = direction.activate(0, k.add(projected[:, : 2 * hidden], k.add(k.matmul(h, for_gates), gates_bias)))
        update, reset = gates[:, :hidden], gates[:, hidden:]
        if linear_before_reset:
            recurrent = k.mul(reset, k.add(k.matmul(h, for_hidden), hidden_bias))
        else:
            recurrent = k.add(k.matmul(k.mul(reset, h), for_hidden), hidden_bias)
        candidate = direction.activate(1, k.add(projected[:, 2 * hidden :], recurrent))
        return (k.add(k.mul(k.sub(1.0, update), candidate), k.mul(update, h)),)

    return step


@operator("GRU", versions=(1, 3, 7, 14, 22), allowance=_recurrence)
def gru(
    x: Tensor,
    w: Stored,
    r: Stored,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    ctx: Context,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    cell = partial(_gru_cell, linear_before_reset=linear_before_reset)
    return _run(cell, 3, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [initial_h], ctx=ctx, **attributes)


def _lstm_cell(direction: _Direction, peepholes: Tensor | None, input_forget: int, ctx: Context) -> Cell:
    hidden = len(direction.recurrence)
    clips_cell = direction.clip is not None and ctx.takes(CLIPPED_CELL)
    forget_leads = input_forget and ctx.takes(COUPLED_GATES)

    def gate(sums: Tensor, which: int, c: Tensor) -> Tensor:
        """W, R and P all begin with the input, output and forget gates."""
        part = slice(which * hidden, (which + 1) * hidden)
        total = sums[:, part] if peepholes is None else k.add(sums[:, part], k.mul(peepholes[direction.index, part], c))
        return direction.activate(0, total)

    def step(projected: Tensor, state: State) -> State:
        h, c = state
        sums = k.add(projected, direction.recur(h))
        admit, keep = gate(sums, 0, c), gate(sums, 2, c)
        if input_forget:
            admit, keep = (k.sub(1.0, keep), keep) if forget_leads else (admit, k.sub(1.0, admit))
        c = k.add(k.mul(keep, c), k.mul(admit, direction.activate(1, sums[:, 3 * hidden :])))
        return k.mul(gate(sums, 1, c), direction.activations[2](direction.clipped(c) if clips_cell else c)), c

    return step


@operator("LSTM", versions=(1, 7, 14, 22), allowance=_recurrence)
def lstm(
    x: Tensor,
    w: Stored,
    r: Stored,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    ctx: Context,
    input_forget: int,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    _shaped("P", peepholes, (len(r), 3 * r.shape[-1]))
    cell = partial(_lstm_cell, peepholes=peepholes, input_forget=input_forget, ctx=ctx)
    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _run(cell, 4, defaults, (x, w, r, bias, lengths), [initial_h, initial_c], ctx=ctx, **attributes)
