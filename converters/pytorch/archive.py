"""Reading a `.pt2` file without `torch.export.load`, which runs the pickles and the code in it.

Only the graph and the weights are read. Sample inputs, guards, the types of containers and compiled libraries are not.
"""

import contextlib
import io
import json
import zipfile
from typing import Any, Dict, Iterator, List

import torch
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from . import safety

_KEPT_METADATA = ("stack_trace", "nn_module_stack", "torch_fn")
_TABLES = ("weights", "constants")


def load(path: str, allow_code: bool) -> ExportedProgram:
    """The program, on the CPU and without example inputs. It takes its inputs by position, and returns a flat tuple.

    Raises ValueError if the file is damaged, or if it holds something `unlisted` and `allow_code` is not set.
    """
    with _opened(path) as archive:
        document = archive.document()
        for item in () if allow_code else archive.unlisted(document):
            raise ValueError(
                f"it holds {item}, which is not known to be harmless: it might run code or open other files. "
                "If you trust the file, pass --allow-code"
            )
        _require_operators(document)
        program = serialize._dict_to_dataclass(schema.ExportedProgram, document)
        weights, constants = map(archive.tensors, _TABLES)
        loaded = serialize.ExportedProgramDeserializer().deserialize(program, weights, constants)
        inputs = [spec.arg.name for spec in loaded.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
        loaded.module_call_graph[0].signature.forward_arg_names = inputs  # or tracing it again would rename them
        return loaded


def unlisted(path: str) -> List[str]:
    """What the file holds that is not known to be harmless."""
    with _opened(path) as archive:
        return list(archive.unlisted(archive.document()))


@contextlib.contextmanager
def _opened(path: str) -> Iterator["_Archive"]:
    try:
        with zipfile.ZipFile(path) as file:
            yield _Archive(file)
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(f"it is not a whole .pt2 archive, as torch.export.save writes ({error})") from None
    except (
        serialize.SerializeError,
        json.JSONDecodeError,
        LookupError,
        TypeError,
        AttributeError,
        AssertionError,
    ) as e:
        reason = e.__cause__ or e  # a SerializeError spells out a whole node
        raise ValueError(
            f"it is damaged, or torch {torch.__version__} can't read it: {type(reason).__name__}: {reason}"
        ) from None


class _Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._members = {name.partition("/")[2] or name: name for name in file.namelist()}  # all are in one folder
        programs = [name[7:-5] for name in self._members if name.startswith("models/") and name.endswith(".json")]
        if not programs:
            raise ValueError(self._why_no_program())
        if len(programs) > 1 and "model" not in programs:
            raise ValueError(f"it holds several programs ({', '.join(programs)}); save one with torch.export.save")
        self._name = "model" if "model" in programs else programs[0]

    def _why_no_program(self) -> str:
        if any(name.startswith("data/aotinductor/") for name in self._members):
            return "it holds only code that AOTInductor compiled; save the program itself with torch.export.save"
        if "serialized_exported_program.json" in self._members:
            return "torch 2.7 or older wrote it; load it with torch.export.load, and save it again with a newer torch"
        return (
            "it holds no exported program; write one with torch.export.save(torch.export.export(model, inputs), path)"
        )

    def _read(self, member: str) -> bytes:
        if member not in self._members:
            raise ValueError(f"it is damaged: the archive has no {member}")
        return self._file.read(self._members[member])

    def document(self) -> Dict[str, Any]:
        """The program's JSON, without what computing does not need."""
        document = json.loads(self._read(f"models/{self._name}.json"), object_hook=_reduced)
        module = document["graph_module"]
        inputs = [s for s in module["signature"]["input_specs"] if "user_input" in s or "constant_input" in s]
        outputs = [s for s in module["signature"]["output_specs"] if "user_output" in s]
        call = {
            "inputs": [],
            "outputs": [],
            "in_spec": _structure(((0,) * len(inputs), {})),
            "out_spec": _structure((0,) * len(outputs)),
        }
        document["graph_module"] = {
            "graph": module["graph"],
            "signature": module["signature"],
            "module_call_graph": [{"fqn": "", "signature": call}],
        }
        document.pop("guards_code", None)
        return document

    def unlisted(self, document: Dict[str, Any]) -> Iterator[str]:
        for table in _TABLES:
            if self._whole_pickle(table) in self._members:
                yield f"its {table} as a pickle, as torch 2.8 wrote them"
            else:
                yield from (f"a pickle for {name!r}" for name, entry in self._entries(table) if entry["use_pickle"])
        yield from safety.unlisted_in(document)

    def _whole_pickle(self, table: str) -> str:
        return f"data/{table}/{self._name}.pt"

    def _entries(self, table: str) -> Any:
        return json.loads(self._read(f"data/{table}/{self._name}_{table}_config.json"))["config"].items()

    def tensors(self, table: str) -> Dict[str, Any]:
        """The weights or the constants. This runs the pickles that `unlisted` names."""
        if self._whole_pickle(table) in self._members:
            return _unpickled(self._read(self._whole_pickle(table)))
        found, storages = {}, {}
        for name, entry in self._entries(table):
            member = f"data/{table}/{entry['path_name']}"
            if entry["use_pickle"]:
                found[name] = _unpickled(self._read(member))
                continue
            if member not in storages:  # tied weights share one
                storages[member] = bytearray(self._read(member))
            tensor = _tensor(name, storages[member], entry["tensor_meta"])
            found[name] = torch.nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor
        return found


def _reduced(record: Dict[str, Any]) -> Dict[str, Any]:
    """Moves devices to the CPU, makes assertions' messages plain, and keeps of a node's metadata only its origin."""
    if record.get("name") == "assert_msg" and "as_string" in record.get("arg", ()):
        record["arg"] = {"as_string": safety.made_plain(record["arg"]["as_string"])}
    if record.keys() == {"type", "index"} and isinstance(record["type"], str):
        return {"type": "cpu", "index": None}
    if isinstance(record.get("target"), str) and "metadata" in record:
        record["metadata"] = {key: text for key, text in record["metadata"].items() if key in _KEPT_METADATA}
    return record


def _structure(example: Any) -> str:
    return pytree.treespec_dumps(pytree.tree_structure(example))


def _require_operators(record: Any) -> None:
    for target in safety.targets_in(record):
        if safety.operator_named(target) is None:
            raise ValueError(f"it uses the operator {target}, which torch {torch.__version__} does not have by itself")


def _unpickled(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)


def _tensor(name: str, data: bytearray, meta: Dict[str, Any]) -> torch.Tensor:
    dtype = serialize._SERIALIZE_TO_TORCH_DTYPE[meta["dtype"]]
    sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    if 0 in sizes:
        return torch.empty(sizes, dtype=dtype)
    try:
        return torch.frombuffer(data, dtype=dtype).as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    except (RuntimeError, ValueError):
        raise ValueError(f"it is damaged: {len(data):,} bytes are stored for {name!r}, of shape {sizes}") from None
