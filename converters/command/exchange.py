"""Runs an ONNX model with a program, which reads it and its inputs from a folder, and writes the outputs there."""

import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence, Set, Tuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

DATA_SET = "test_data_set_0"
ENDINGS = (".pb", ".npy", ".bin", ".raw")
_CODES = {helper.tensor_dtype_to_np_dtype(code).name: code for code in helper.get_all_tensor_dtypes()}


def raw_bytes(tensor: np.ndarray) -> bytes:
    """Numbers as in a TensorProto's `raw_data`. Each string is UTF-8, after its length in bytes as a uint32."""
    proto = numpy_helper.from_array(tensor)
    return b"".join(struct.pack("<I", len(text)) + text for text in proto.string_data) or proto.raw_data


def write_request(
    folder: Path, inputs: Sequence[Any], output_types: Sequence[str], optimize: bool, options: Mapping[str, str]
) -> None:
    """Write request.txt and the raw inputs. It holds no name from the model, and no shape of an output."""
    raw = folder / DATA_SET / "raw"
    raw.mkdir(parents=True)
    lines = [f"optimize {int(optimize)}", *(f"option {key}={value}" for key, value in options.items())]
    for position, data in enumerate(inputs):
        items = {f"_{index}": x for index, x in enumerate(data)} if isinstance(data, list) else {"": data}
        for suffix, x in items.items():
            if isinstance(x, np.ndarray):
                (raw / f"input_{position}{suffix}.bin").write_bytes(raw_bytes(x))
                name = "string" if x.dtype.kind in "OUS" else x.dtype.name
                lines.append(" ".join([f"input_{position}{suffix}", name, *map(str, x.shape)]))
    lines += [f"output_{position} {name}" for position, name in enumerate(output_types)]
    (folder / "request.txt").write_bytes(b"".join(os.fsencode(line) + b"\n" for line in lines))


def files_in(folder: Path) -> Set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}


def find_outputs(folder: Path, given: Set[Path], names: Sequence[str]) -> List[Path]:
    """A file for each output, among those that were not `given`. Any subfolder will do. Raises `ValueError`.

    Files are called output_K, by position. Only if there is none such, they go by the tensors' names.
    """
    written = sorted(path for path in files_in(folder) - given if path.suffix.lower() in ENDINGS)
    numbers = {path: int(path.stem[7:]) for path in written if re.fullmatch(r"output_[0-9]{1,9}", path.stem)}
    if numbers:
        found = [[path for path in numbers if numbers[path] == position] for position in range(len(names))]
    else:
        found = [_named(folder, written, name, names) for name in names]
    for position, paths in enumerate(found):
        if not paths:
            raise ValueError(f"it wrote no output_{position}.pb, .npy or .bin for {names[position]!r}")
        if paths[1:]:
            both = " and ".join(str(path.relative_to(folder)) for path in paths[:2])
            raise ValueError(f"it wrote both {both}; keep one")
    if max(numbers.values(), default=0) >= len(names):
        raise ValueError(f"it wrote output_{max(numbers.values())}, but the last output is output_{len(names) - 1}")
    return [paths[0] for paths in found]


def _named(folder: Path, files: Sequence[Path], name: str, names: Sequence[str]) -> List[Path]:
    """An underscore may stand for a character that is awkward in a path, unless two names would then be alike."""

    def plain(text: str) -> str:
        return re.sub(r"\W", "_", text).strip("_")

    is_distinct = all(other == name or plain(other) != plain(name) for other in names)
    return [path for path in files if path.stem == name or (is_distinct and plain(path.stem) == plain(name))]


def stated_layout(path: Path) -> Optional[Tuple[np.dtype, Tuple[int, ...]]]:
    """The type and the shape in the .txt file beside a raw one, if there is such a file. Raises `ValueError`."""
    statement = path.with_suffix(".txt")
    if not statement.is_file():
        return None
    name, *dims = statement.read_text(errors="replace").split() or [""]
    if name not in _CODES or not all(re.fullmatch(r"[0-9]{1,18}", dim) for dim in dims):
        raise ValueError(f"{statement.name} is not a type and a shape, as in `float32 2 3`")
    return helper.tensor_dtype_to_np_dtype(_CODES[name]), tuple(map(int, dims))


def from_bytes(data: bytes, dtype: np.dtype, shape: Sequence[int]) -> Optional[np.ndarray]:
    """None unless there are exactly as many bytes as the type and the shape need."""
    if dtype.hasobject:
        raise ValueError("strings can't be read from a raw file; write a .pb file")
    proto = onnx.TensorProto(dims=shape, data_type=_CODES[dtype.name], raw_data=data)
    try:
        tensor = numpy_helper.to_array(proto)
    except ValueError:
        return None
    return tensor if len(raw_bytes(tensor)) == len(data) else None  # unpacking ignores bytes that are left over


def as_vector(data: bytes, dtype: np.dtype) -> np.ndarray:
    """Raw data of the wrong size, in a form whose shape shows that. It is bytes if it is not whole elements."""
    is_whole = len(data) % dtype.itemsize == 0 and len(raw_bytes(np.zeros(8, dtype))) == 8 * dtype.itemsize
    return np.frombuffer(data, dtype if is_whole else np.uint8)


def prepare(path: str, optimize: bool, program: Dict[str, Any]) -> Callable:
    """For a reproducer. Raw outputs are read like the expected ones beside the model, which the program doesn't get."""
    expected = {position: Path(path).parent / DATA_SET / f"output_{n}.pb" for n, position in enumerate(program["keep"])}

    def read(file: Path, like: Path) -> np.ndarray:
        if file.suffix.lower() == ".pb":
            return numpy_helper.to_array(onnx.load_tensor(str(file)))
        if file.suffix.lower() == ".npy":
            return np.load(file)
        data, example = file.read_bytes(), read(like, like)
        dtype, shape = stated_layout(file) or (example.dtype, example.shape)
        tensor = from_bytes(data, dtype, shape)
        return as_vector(data, dtype) if tensor is None else tensor

    def run(feeds: Dict[str, np.ndarray]) -> list:
        with tempfile.TemporaryDirectory() as temporary:
            folder, inputs = Path(temporary), [feeds[name] for name in program["inputs"]]
            for file in Path(path).parent.glob("model.onnx*"):
                shutil.copy(file, folder)
            write_request(folder, inputs, program["output_types"], optimize, program["options"])
            for position, name in enumerate(program["inputs"]):
                proto = numpy_helper.from_array(feeds[name], name)
                (folder / DATA_SET / f"input_{position}.pb").write_bytes(proto.SerializeToString())
            given, start = files_in(folder), program["folder"] if os.path.isdir(program["folder"]) else None
            subprocess.run([*program["command"], temporary], cwd=start, timeout=program["seconds"], check=True)
            files = find_outputs(folder, given, program["outputs"])
            return [read(files[position], like) for position, like in expected.items()]

    return run
