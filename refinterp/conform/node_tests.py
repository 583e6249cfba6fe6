"""ONNX's own node tests. Their inputs are used and their outputs are not: some were typed in to four decimals."""

import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from refinterp import progress
from refinterp.cache import cache_folder
from refinterp.errors import RefinterpError
from refinterp.judge.case import Case
from refinterp.model.graph import Model
from refinterp.model.load import load_model
from refinterp.model.tensors import to_array
from refinterp.model.values import Data
from refinterp.tensors.protos import read_value, write_value


def operators() -> list[str]:
    return [folder.name for folder in _root().iterdir()]


def cases(operator: str) -> list[Case]:
    return [_read(path.parent) for path in sorted(_root().glob(f"{operator}/*/model.onnx"))]


def _read(folder: Path) -> Case:
    model = load_model(folder / "model.onnx")
    feeds = {
        name: read_value(folder / f"input_{position}.pb", type_)[1]
        for position, (name, type_) in enumerate(model.inputs.items())
    }
    return Case(Model(model.proto, model.weights, folder.name), feeds)


def _root() -> Path:
    """A folder for each operator. onnx takes seconds to generate the tests, so they are kept."""
    root = cache_folder() / "node-tests" / onnx.__version__
    if not root.is_dir():
        progress.working("generating ONNX's node tests, once")
        try:
            root.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                _write_all(Path(scratch) / "tests")
                with suppress(OSError):  # another process was quicker
                    (Path(scratch) / "tests").rename(root)
        except OSError as error:
            raise RefinterpError(f"can't write {root}: {error.strerror}; set REFINTERP_CACHE to a folder") from None
    return root


def _write_all(root: Path) -> None:
    """An expanded test repeats another with the operator replaced by its function body, so it has no operator."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):  # ONNX's generators overflow on purpose
        tests = collect_testcases(None)
    for test in tests:
        if test.model is None or not test.data_sets or "_expanded" in test.name:
            continue
        folder = root / test.model.graph.node[0].op_type / test.name
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(test.model, folder / "model.onnx")
        for position, (info, value) in enumerate(zip(test.model.graph.input, test.data_sets[0][0], strict=True)):
            write_value(folder / f"input_{position}.pb", info.name, _as_data(value), info.type)


def _as_data(value: Any) -> Data:
    if isinstance(value, onnx.TensorProto):
        return to_array(value)
    if isinstance(value, list):
        return list(map(_as_data, value))
    return value if value is None or isinstance(value, dict) else np.asarray(value)
