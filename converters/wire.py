"""How values cross between processes: a JSON tree, and one file that holds the bytes of all its tensors."""

import mmap
import os
import tempfile
from typing import Any, Dict, List, Tuple

import numpy as np

ALIGNMENT = 64
SMALLEST_MAPPED = 1 << 20
"""Smaller files are read, because every map keeps a file descriptor open."""


def pack(value: Any, folder: str) -> Dict[str, Any]:
    """Takes tensors, lists, dicts, None and Python scalars, nested in any way."""
    placed: List[Tuple[int, np.ndarray]] = []
    tree = _encode(value, placed)
    if not placed:
        return {"tree": tree, "file": None}
    descriptor, path = tempfile.mkstemp(".tensors", dir=folder)
    with open(descriptor, "wb") as file:
        for offset, array in placed:
            file.write(bytes(offset - file.tell()))
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return {"tree": tree, "file": path}


def unpack(message: Dict[str, Any], writable: bool = False) -> Any:
    """The file is deleted; its tensors live on in memory."""
    return _decode(message["tree"], _take(message["file"], writable) if message["file"] else b"")


def _encode(value: Any, placed: List[Tuple[int, np.ndarray]]) -> Any:
    if isinstance(value, dict):
        return {"map": [[_plain(key), _encode(_plain(item), placed)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_encode(item, placed) for item in value]
    if not hasattr(value, "__array__"):
        return _plain(value)
    array = np.asarray(value)
    if array.dtype.name.startswith(("object", "str", "bytes")):
        return {"strings": [_text(item) for item in array.reshape(-1).tolist()], "shape": array.shape}
    if array.dtype.name.startswith("void"):
        raise TypeError("{} is not an ONNX element type".format(array.dtype))
    end = placed[-1][0] + placed[-1][1].nbytes if placed else 0
    offset = end + -end % ALIGNMENT
    placed.append((offset, array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())))
    return {"type": array.dtype.name, "shape": array.shape, "offset": offset}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    return _text(value) if isinstance(value, bytes) else value


def _text(item: Any) -> str:
    if not isinstance(item, (str, bytes)):
        raise TypeError("an array of {} objects is not an ONNX tensor".format(type(item).__name__))
    return item.decode("utf-8", "surrogateescape") if isinstance(item, bytes) else item


def _take(path: str, writable: bool) -> Any:
    with open(path, "rb") as file:
        os.unlink(path)
        if os.fstat(file.fileno()).st_size >= SMALLEST_MAPPED:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY if writable else mmap.ACCESS_READ)
        return bytearray(file.read()) if writable else file.read()


def _decode(tree: Any, buffer: Any) -> Any:
    if isinstance(tree, list):
        return [_decode(item, buffer) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "map" in tree:
        return {key: _decode(item, buffer) for key, item in tree["map"]}
    if "strings" in tree:
        return np.array(tree["strings"], dtype=object).reshape(tree["shape"])
    return np.ndarray(tree["shape"], _dtype(tree["type"]), buffer, tree["offset"])


def _dtype(name: str) -> np.dtype:
    if name == "bool" or hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # old environments lack it, and never meet these types

    return np.dtype(getattr(ml_dtypes, name))
