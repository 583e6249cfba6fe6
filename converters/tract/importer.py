"""Runs an ONNX model on tract.

Its Python API has no optimiser switch: every runnable model is optimised. A tensor that is an output is not fused away.
"""

import functools
from typing import Any, Callable, Dict, Sequence, Tuple

import numpy as np
import tract

TYPES = {np.dtype(code): np.dtype(code).kind + str(8 * np.dtype(code).itemsize) for code in "efdbhiqBHIQ"}
TYPES[np.dtype(bool)] = "bool"
"""The element types that the Python API passes, with tract's names for them."""

Signature = Tuple[Tuple[int, ...], str]


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    if options["shapes"] not in ("symbolic", "fixed"):
        raise ValueError("shapes must be symbolic or fixed, not {!r}".format(options["shapes"]))
    try:
        tract.runtime_for_name(options["runtime"])
    except tract.TractError as error:
        raise ValueError("the runtime {!r} is not available: {}".format(options["runtime"], error)) from None
    return {"version": tract.version(), "switches_optimiser": False}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    imported = tract.onnx().load(path)
    names = [imported.input_name(index) for index in range(imported.input_count())]
    is_open = [_is_open(imported.input_fact(index)) for index in range(len(names))]
    depends_on_feeds = any(is_open) or options["shapes"] == "fixed"
    unused = [imported]

    @functools.lru_cache(maxsize=1)
    def runnable(signatures: Sequence[Signature]) -> Any:
        """Compiling uses up the imported model, so other shapes need it read again."""
        return _compile(unused.pop() if unused else tract.onnx().load(path), signatures, options)

    def run(feeds: Dict[str, Any]) -> list:
        arrays = [feeds[name] for name in names]
        signatures = tuple(_signature(array) for array in arrays)
        compiled = runnable(signatures if depends_on_feeds else ())
        return [_to_array(result, fact) for result, fact in zip(compiled.run(arrays), compiled.output_facts())]

    return run


def _is_open(fact: Any) -> bool:
    """tract keeps a named size as a symbol, but must be told a size or a rank that has no name."""
    return "?" in str(fact) or ".." in str(fact)


def _signature(array: Any) -> Signature:
    if not isinstance(array, np.ndarray) or array.dtype not in TYPES:
        kind = array.dtype if isinstance(array, np.ndarray) else "a sequence, a map or an optional"
        raise TypeError("tract's Python API can't take {} as an input".format("strings" if kind == "O" else kind))
    return array.shape, TYPES[array.dtype]


def _compile(imported: Any, signatures: Sequence[Signature], options: Dict[str, str]) -> Any:
    for index, (shape, element_type) in enumerate(signatures):
        fact = imported.input_fact(index)
        if _is_open(fact):
            declared = str(fact).split(",")[:-1] if ".." not in str(fact) else ["?"] * len(shape)
            sizes = [str(size) if name == "?" else name for name, size in zip(declared, shape)]
            imported.set_input_fact(index, ",".join([*sizes, element_type]))
    model = imported.into_model()
    if options["shapes"] == "fixed":
        symbols = {}
        for fact, (shape, _) in zip(model.input_facts(), signatures):
            symbols.update({str(fact.dim(axis)): size for axis, size in enumerate(shape)})
        model.transform(tract.SetSymbols({name: size for name, size in symbols.items() if name.isidentifier()}))
    return tract.runtime_for_name(options["runtime"]).prepare(model)


def _to_array(tensor: Any, fact: Any) -> np.ndarray:
    """tract holds sizes, and whatever is cast to int64, in a type of its own that can also hold symbols."""
    is_size = str(fact).lower().rpartition(",")[2] == "tdim"
    return (tensor.convert_to(tract.DatumType.I64) if is_size else tensor).to_numpy()
