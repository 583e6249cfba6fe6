"""What a Keras file says about itself. No framework is imported, so nothing in the file runs."""

import json
import re
import zipfile
from typing import IO, Any, Dict, Iterator, List, Tuple, Union

import h5py

_CODE = {"Lambda", "__lambda__", "TensorFlowOpLayer", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_OWN_MODULE = re.compile(r"(builtins|keras|tf_keras)(\.\w+)*")
_ARITHMETIC = re.compile(
    r"(compat\.v1\.)?((__operators__|image|linalg|math|nn|signal)\.\w+|broadcast_to|cast|clip_by_value|concat|"
    r"convert_to_tensor|einsum|expand_dims|gather|gather_nd|identity|one_hot|ones|ones_like|pad|range|repeat|reshape|"
    r"reverse|shape|slice|split|squeeze|stack|strided_slice|tile|transpose|unstack|where|zeros|zeros_like)"
)
"""A TFOpLambda layer can name any function of TensorFlow. These only compute."""


def inspect(path: str) -> Dict[str, Any]:
    version, config, weights = _read(path)
    return {"format": _format(version), "code": [*_code_in(config), *weights]}


def _format(version: str) -> str:
    """Both generations write both kinds of file, so the ending does not tell."""
    return "Keras 2" if version.startswith(("1.", "2.")) else "Keras 3"


def _read(path: str) -> Tuple[str, Any, List[str]]:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if "model_config" not in file.attrs:
                raise ValueError("it holds weights but no architecture; write the whole model with model.save()")
            version, config = file.attrs.get("keras_version", "2.0"), json.loads(file.attrs["model_config"])
        return version.decode() if isinstance(version, bytes) else version, config, _links_in(path)
    if not zipfile.is_zipfile(path):
        raise ValueError("it is truncated or is not a Keras file; download or save it again")
    with zipfile.ZipFile(path) as archive:
        version, config = json.loads(archive.read("metadata.json")), json.loads(archive.read("config.json"))
        links = [link for name in archive.namelist() if name.endswith(".h5") for link in _links_in(archive.open(name))]
        return version["keras_version"], config, links


def _links_in(weights: Union[str, IO[bytes]]) -> List[str]:
    def leads_out(name: str, link: Any) -> Any:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        is_elsewhere = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if is_elsewhere or isinstance(link, h5py.ExternalLink) else None

    with h5py.File(weights, "r") as file:
        found = file.visititems_links(leads_out)
    return [f"the weight {found!r}, which lies in another file"] if found else []


def _code_in(config: Any) -> Iterator[str]:
    """Any value is searched, because layers nest inside models, wrappers and each other's arguments."""
    if isinstance(config, dict):
        if isinstance(config.get("class_name"), str):
            yield from _code_of(config["class_name"], config.get("module"), config.get("config"))
        config = list(config.values())
    for item in config if isinstance(config, list) else ():
        yield from _code_in(item)


def _code_of(kind: str, module: Any, settings: Any) -> Iterator[str]:
    settings = settings if isinstance(settings, dict) else {}
    what = f"the {kind} layer {settings['name']!r}" if "name" in settings else f"an object of type {kind}"
    is_function = kind[:1].islower() and kind.isidentifier() and kind != "function"  # Keras 2 would call it
    if kind in _CODE or is_function:
        yield what
    elif module and not _OWN_MODULE.fullmatch(str(module)):
        yield f"{what}, from the module {module!r}"
    elif kind.endswith("OpLambda") and not _ARITHMETIC.fullmatch(str(settings.get("function"))):
        yield f"{what}, which calls tf.{settings.get('function')}"
    elif isinstance(settings.get("vocabulary"), str):
        yield f"{what}, which reads a file"
