"""What a run did to its tensors, as a list of calls that can be made again."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from operator import itemgetter, methodcaller
from typing import Any, NoReturn

import numpy as np

from refinterp.model.dtypes import FLOAT64
from refinterp.model.tensors import read_only
from refinterp.model.values import Data, Resident, Tensor

_LARGEST_COPY, _ALL_COPIES = 1 << 19, 1 << 24
"""The bytes that a tape may keep of one tensor, and of all. What is larger, such as a widened weight, is made anew."""


@dataclass(eq=False)
class Step:
    function: Callable[..., Any]
    """It returns a tuple if it has several results."""
    reads: tuple[str, ...]
    outputs: tuple[str, ...]
    operation: str = ""
    """What `fusion` may make of it: an instruction's name, "reshape" or "product". A whole node is a "node"."""

    def __post_init__(self) -> None:
        self.writes = self.outputs


class Unrecordable(Exception):
    """An operator did something that the tape can't repeat, such as looking at a value."""


class Tape:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.constants: dict[str, Data] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.refusals = 0
        """They are counted because NumPy swallows some exceptions."""
        self._numbers, self._copied = count(), 0

    def refuse(self) -> NoReturn:
        self.refusals += 1
        raise Unrecordable

    def symbol(self, value: Data) -> "Symbol":
        name = str(next(self._numbers))
        if isinstance(value, np.ndarray):
            self.shapes[name] = value.shape
        return Symbol(self, name, value)

    def name_of(self, x: Data) -> str:
        """Anything but a symbol becomes a constant, and must never change."""
        if type(x) is not Symbol:
            x = self.symbol(x)
            self.constants[x.name] = x.value
        return str(x.name)

    def can_keep(self, x: Data) -> bool:
        if type(x) is not np.ndarray:
            return False
        return _is_frozen(x) or x.nbytes <= min(_LARGEST_COPY, _ALL_COPIES - self._copied)

    def kept(self, x: Data) -> Data:
        """A symbol as it is, and an array in a form that nothing can change."""
        if type(x) is Symbol:
            return x
        if not self.can_keep(x):
            self.refuse()
        if _is_frozen(x):
            return x
        self._copied += x.nbytes
        return read_only(x.copy())

    def add(
        self, function: Callable[..., Any], operands: Iterable[Data], results: Sequence[Data], operation: str
    ) -> Any:
        """Note a call that has been made. It gives a symbol for each result."""
        symbols = tuple(map(self.symbol, results))
        self.steps.append(Step(function, tuple(map(self.name_of, operands)), tuple(x.name for x in symbols), operation))
        return symbols

    def call(self, function: Callable[..., Any], *operands: Tensor, operation: str = "") -> Any:
        """Make a call whose results' shapes follow from those of its operands, and note it."""
        returned = function(*map(value_of, operands))
        results = returned if type(returned) is tuple else (returned,)
        if any(type(x) is not np.ndarray for x in results):
            self.refuse()
        if not any(type(x) is Symbol for x in operands) and all(map(self.can_keep, results)):
            return returned
        symbols = self.add(function, list(map(self.kept, operands)), results, operation)
        return symbols if type(returned) is tuple else symbols[0]


def _is_frozen(x: Any) -> bool:
    return not isinstance(x, np.ndarray) or (not x.flags.writeable and _is_frozen(x.base))


def value_of(x: Data) -> Data:
    return x.value if type(x) is Symbol else x


class Symbol(Resident):
    """A value that may differ in the next run. To an operator it is an array of which only the shape can be seen."""

    def __init__(self, tape: Tape, name: str, value: Data) -> None:
        self._tape, self.name, self.value = tape, name, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.value, name) if name in ("shape", "ndim", "size", "dtype") else self._tape.refuse()

    def __len__(self) -> int:
        return len(self.value)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        self._tape.refuse()

    __array__ = __array_ufunc__ = __array_function__ = __bool__ = __eq__ = __ne__ = __iter__ = __repr__ = _refuse

    def _apply(self, function: Callable[[Tensor], Tensor], operation: str = "") -> Any:
        return self._tape.call(function, self, operation=operation)  # type: ignore[arg-type]

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if dtype != FLOAT64 or self.dtype.kind in "OUS":
            self._tape.refuse()
        return self if self.dtype == FLOAT64 else self._apply(methodcaller("astype", FLOAT64))

    def reshape(self, *shape: Any) -> Any:
        sizes = np.broadcast_to(False, self.shape).reshape(*shape).shape
        return self if sizes == self.shape else self._apply(methodcaller("reshape", sizes), "reshape")

    def squeeze(self, axis: Any = None) -> Any:
        return self.reshape(self.value.squeeze(axis).shape)

    def transpose(self, *axes: Any) -> Any:
        return self._apply(methodcaller("transpose", *axes))

    @property
    def T(self) -> Any:
        return self.transpose()

    def swapaxes(self, first: int, second: int) -> Any:
        return self._apply(methodcaller("swapaxes", first, second))

    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else (key,)
        if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            self._tape.refuse()
        return self._apply(itemgetter(key))
