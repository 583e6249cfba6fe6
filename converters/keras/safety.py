"""Finds what a Keras configuration names that `harmless.toml` does not list."""

import re
from pathlib import Path
from typing import Any, Dict, Iterator

import tomllib

_LISTS = tomllib.loads(Path(__file__).with_name("harmless.toml").read_text(encoding="utf-8"))
_OBJECTS = {name for names in _LISTS["objects"].values() for name in names.split()}
_ARGUMENTS = {kind: set(names.split()) for kind, names in _LISTS["arguments"].items()}
_TENSORFLOW = set(_LISTS["tensorflow"]["functions"].split())
_OWN_MODULE = re.compile(
    r"builtins|(tf_)?keras(\.src)?(\.(activations|applications|constraints|dtype_policies|engine|initializers|layers|"
    r"legacy|losses|metrics|mixed_precision|models|ops|optimizers|quantizers|regularizers)(\.\w+)*)?"
)
"""Keras imports the module that a file names."""


def unlisted_in(model: Dict[str, Any]) -> Iterator[str]:
    """The outermost model is loaded without its loss and optimiser, so those may be anything."""
    return _in_object(dict(model, compile_config=None))


def _in_object(saved: Dict[str, Any]) -> Iterator[str]:
    """Keras finds an object by its class name or its registered name, and not every Keras heeds the module."""
    fields = dict(saved)
    kind, module, registered = fields.pop("class_name"), fields.pop("module", None), fields.pop("registered_name", None)
    name = str(fields.pop("config", None) if kind == "function" else kind)
    settings = fields.pop("config") if isinstance(fields.get("config"), dict) else {}
    if kind == "function":
        what = f"the function {name!r}"
    else:
        what = f"the {name} layer {settings['name']!r}" if "name" in settings else f"an object of type {name}"
    if name not in _OBJECTS:
        yield what
    elif registered not in (None, kind, name):
        yield f"{what}, registered as {registered!r}"
    elif module is not None and not _OWN_MODULE.fullmatch(str(module)):
        yield f"{what}, from the module {module!r}"
    else:
        for argument, value in (*settings.items(), *fields.items()):
            yield from _in_argument(what, argument, value, is_in_list=False)


def _in_argument(owner: str, argument: str, value: Any, *, is_in_list: bool) -> Iterator[str]:
    """Any value is searched, because objects nest inside models, wrappers and each other's arguments."""
    if isinstance(value, dict) and "class_name" in value:
        yield from _in_object(value)
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _in_argument(owner, argument, item, is_in_list=is_in_list or isinstance(value, list))
    elif isinstance(value, str) and not _may_be(argument, value, is_in_list):
        yield f"{owner} with {argument}={value!r}"


def _may_be(argument: str, text: str, is_in_list: bool) -> bool:
    if argument == "function":
        return text.removeprefix("compat.v1.") in _TENSORFLOW
    if argument.rpartition("_")[2] in _ARGUMENTS["objects"]:
        return text in _OBJECTS
    return argument in _ARGUMENTS["text"] or (is_in_list and argument in _ARGUMENTS["lists_of_text"])
