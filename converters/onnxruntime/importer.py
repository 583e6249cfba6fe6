"""Runs an ONNX model on onnxruntime."""

import os
import re
import tempfile
from typing import Any, Callable, Dict, List, Union

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

LEVELS = {
    name: getattr(ort.GraphOptimizationLevel, level)
    for name, level in [
        ("disabled", "ORT_DISABLE_ALL"),
        ("basic", "ORT_ENABLE_BASIC"),
        ("extended", "ORT_ENABLE_EXTENDED"),
        ("layout", "ORT_ENABLE_LAYOUT"),
        ("all", "ORT_ENABLE_ALL"),
    ]
    if hasattr(ort.GraphOptimizationLevel, level)
}
"""Those that this release has, from the lowest up."""
NARROW_TYPE = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")
"""The types that onnxruntime's Python API can't pass."""
FOLDER_OPTION = "session.model_external_initializers_file_folder_path"
"""Names the folder of the external data. Not every release that has it heeds it for a model that is given as a path."""


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    available = ort.get_available_providers()
    for provider in options["providers"].split(","):
        if provider not in available:
            raise ValueError("provider {!r} is not available; this build has {}".format(provider, ", ".join(available)))
    for provider in set(_provider_options(options)) - set(options["providers"].split(",")):
        raise ValueError("{} has an option, but is not among the providers".format(provider))
    if options["optimization"] not in LEVELS:
        raise ValueError("optimization must be one of " + ", ".join(LEVELS))
    if not options["threads"].isdecimal():
        raise ValueError("threads must be a whole number")
    if not all(name.isidentifier() for name in disabled_passes(options)):
        raise ValueError("disabled_optimizers must be names of passes, separated by commas")
    description = {"version": ort.__version__, "ir_version": _newest_ir_version()}
    if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 23):
        description["reads_any_folder"] = True
    elif FOLDER_OPTION not in options:
        description["folder_option"] = FOLDER_OPTION
    return description


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    session = open_session(path, optimize, options)
    outputs = [info.name for info in session.get_outputs()]
    matches = {info.name: NARROW_TYPE.fullmatch(info.type) for info in session.get_inputs() + session.get_outputs()}
    narrow = {name: match.group(1) for name, match in matches.items() if match}
    if not narrow:
        return lambda feeds: session.run(outputs, feeds)

    with tempfile.NamedTemporaryFile(dir=os.path.dirname(os.path.abspath(path))) as file:  # beside its external data
        file.write(_with_widening_casts(path, narrow))
        file.flush()
        session = open_session(file.name, optimize, options)
    dtypes = {name: _dtype(kind) for name, kind in narrow.items()}

    def run(feeds: Dict[str, Any]) -> list:
        wide = {name + "/fed": feeds[name].astype(np.float32) for name in feeds if name in narrow}
        wide.update((name, feeds[name]) for name in feeds if name not in narrow)
        results = session.run([name + "/wide" if name in narrow else name for name in outputs], wide)
        return [x.astype(dtypes[name]) if name in narrow else x for name, x in zip(outputs, results)]

    return run


def disabled_passes(options: Dict[str, str]) -> List[str]:
    """The option is written A,B or, as in Python, ["A", "B"]."""
    names = (name.strip(" '\"") for name in options.get("disabled_optimizers", "").strip(" []").split(","))
    return [name for name in names if name]


def open_session(model: Union[str, bytes], optimize: bool, options: Dict[str, str], is_verbose: bool = False) -> Any:
    settings = ort.SessionOptions()
    if is_verbose:
        settings.log_severity_level = 1
    settings.graph_optimization_level = LEVELS[options["optimization"] if optimize else "disabled"]
    settings.intra_op_num_threads = int(options["threads"])
    entries = {"session.intra_op.allow_spinning": "0"}  # idle threads would take the cores from other processes
    by_provider = _provider_options(options)
    entries.update(
        (key, value) for key, value in options.items() if "." in key and key.split(".")[0] not in by_provider
    )
    for key, value in entries.items():
        settings.add_session_config_entry(key, value)
    providers = options["providers"].split(",")
    configured = [(provider, by_provider.get(provider, {})) for provider in providers]
    if FOLDER_OPTION in options and isinstance(model, str):
        with open(model, "rb") as file:
            model = file.read()
    session = ort.InferenceSession(
        model, settings, providers=configured, enable_fallback=False, disabled_optimizers=disabled_passes(options)
    )
    session.disable_fallback()
    for provider in set(providers) - set(session.get_providers()):
        raise RuntimeError("provider {} did not start".format(provider))
    return session


def _provider_options(options: Dict[str, str]) -> Dict[str, Dict[str, str]]:
    """Those that are written PROVIDER.KEY, such as CUDAExecutionProvider.use_tf32."""
    found: Dict[str, Dict[str, str]] = {}
    for name, value in options.items():
        provider, _, key = name.partition(".")
        if provider.endswith("ExecutionProvider"):
            found.setdefault(provider, {})[key] = value
    return found


def _with_widening_casts(path: str, narrow: Dict[str, str]) -> bytes:
    """Narrow inputs and outputs get float32 twins. Narrow outputs stay, so that the optimiser can't drop them."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    graph, float32 = model.graph, onnx.TensorProto.FLOAT
    nodes = list(graph.node)
    for info in graph.input:
        if info.name in narrow:
            keep_infinity: Dict[str, Any] = {"saturate": 0} if narrow[info.name].startswith("float8e5m2") else {}
            to = info.type.tensor_type.elem_type
            nodes.insert(0, onnx.helper.make_node("Cast", [info.name + "/fed"], [info.name], to=to, **keep_infinity))
            info.name += "/fed"
            info.type.tensor_type.elem_type = float32
    for name in sorted({info.name for info in graph.output} & set(narrow)):
        nodes.append(onnx.helper.make_node("Cast", [name], [name + "/wide"], to=float32))
        graph.output.append(onnx.helper.make_tensor_value_info(name + "/wide", float32, None))
    del graph.node[:]
    graph.node.extend(nodes)
    return model.SerializeToString()


def _dtype(kind: str) -> Any:
    import ml_dtypes

    name = re.sub(r"(?<=float\d)e", "_e", kind)
    return next(getattr(ml_dtypes, name + end) for end in ("", "fn", "fnu") if hasattr(ml_dtypes, name + end))


def _newest_ir_version() -> Any:
    """onnxruntime states it only when it refuses a model: here an empty one of IR version 127."""
    try:
        ort.InferenceSession(b"\x08\x7f\x3a\x00\x42\x02\x10\x07", providers=["CPUExecutionProvider"])
    except Exception as error:
        match = re.search(r"max supported IR version: (\d+)", str(error))
        return match and int(match.group(1))
    return None
