"""Names the files that people have and refinterp does not read, and says what to do about each."""

import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_UNPACK = "unpack it first"
_PREPROCESS = "preprocess it as the model expects, and save the array with numpy.save"
_EXPORT = "give the ONNX model that it was made from"


@dataclass(frozen=True)
class Foreign:
    what: str
    if_model: str
    """What to do if it was given as a model."""
    if_tensors: str = "give a tensor file, such as numpy.savez writes"


def _of_pytorch(what: str) -> Foreign:
    if_model = "save the model as a .pt2 file with torch.export.save, or export it with torch.onnx.export"
    return Foreign(what, if_model, "save the tensors with numpy.savez or safetensors")


_PYTORCH = _of_pytorch("a PyTorch file, which holds pickles that could run code")
_TENSORS = Foreign("a file of tensors", "give the model first, and this file with --inputs")
_PAGE = Foreign("a web page, perhaps from a failed download", "download the file again", "download the file again")

_BY_START = {
    rb"\x80[\x02-\x05]": _of_pytorch("a Python pickle, which could run code"),
    rb"....ORTM": Foreign("a model in onnxruntime's .ort format", _EXPORT),
    rb"....TFL3": Foreign("a TensorFlow Lite model", "convert it with tf2onnx"),
    rb"GGUF": Foreign("a GGUF model", "export the original model to ONNX"),
    rb"\x89HDF": Foreign("an HDF5 file", "if it is a Keras model, give it the ending .h5"),
    rb"\x93NUMPY": _TENSORS,
    rb"...\0{5}\{": Foreign("a .safetensors file, which holds no graph", "export the model to ONNX"),
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{257}ustar": Foreign("an archive", _UNPACK, _UNPACK),
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}": Foreign(
        "an image", _TENSORS.if_model, _PREPROCESS
    ),
    rb"RIFF....WAVE|fLaC|OggS|ID3": Foreign("a sound file", _TENSORS.if_model, _PREPROCESS),
    rb"\s*<\s*(ir_version|opset_import|producer_name)": Foreign("ONNX's text form", "give it the ending .onnxtxt"),
    rb"\s*<\?xml[^>]*>\s*<net\b": Foreign("an OpenVINO model", _EXPORT),
    rb"\s*<(!|\?xml|html|HTML|head|Error)": _PAGE,
}
_BY_MEMBER = {
    r".*/archive_format": Foreign("a program from torch.export.save", "give it the ending .pt2"),
    r".*\.pkl": _PYTORCH,
    r"model\.weights\.h5": Foreign("a Keras model", "give it the ending .keras"),
    r".*\.npy": _TENSORS,
}


def recognise(path: Path) -> Foreign | None:
    """By its content, since a download or a rename may have given it any ending."""
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PK\x03\x04"):
        with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            known = (kind for member, kind in _BY_MEMBER.items() if any(re.fullmatch(member, name) for name in names))
            return next(known, Foreign("a zip archive", _UNPACK, _UNPACK))
        return Foreign("a truncated zip archive", _PAGE.if_model, _PAGE.if_model)
    return next((kind for pattern, kind in _BY_START.items() if re.match(pattern, start, re.DOTALL)), None)
