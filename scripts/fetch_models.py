"""Fetch or export the real models that the slow tests and the benchmarks use.

    python scripts/fetch_models.py [NAME]...

Each becomes NAME.onnx in REFINTERP_MODELS (default ~/.cache/refinterp-models), unless it is there already. The
PyTorch exports run in REFINTERP_TORCH_PYTHON, or else in an environment that is built in the same folder.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from filelock import FileLock
from huggingface_hub import hf_hub_download

DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
TORCH_PACKAGES = (
    *("torch==2.13.0", "transformers==5.27.1", "onnx==1.24.0", "onnxslim==0.1.99", "onnxscript==0.7.2"),
    *("onnxruntime==1.32.0", "onnxruntime-genai==0.18.0"),
)


def cache_folder() -> Path:
    folder = Path(os.environ.get("REFINTERP_MODELS") or Path.home() / ".cache" / "refinterp-models")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fetch(name: str) -> Path:
    return _cached(f"{name}.onnx", partial(MAKERS[name], name))


def export(name: str, form: str) -> Path:
    """A model of export_model.py as a "pt2" file, or as the "onnx" or the "legacy" exporter writes it."""
    if form == "onnx" and MAKERS.get(name) is _export:
        return fetch(name)
    return _cached(f"{name}.pt2" if form == "pt2" else f"{name}-by-{form}.onnx", partial(_export, name, form=form))


def optimised(source: Path, tool: str) -> Path:
    """A model of the cache, after a tool of optimise_model.py."""

    def make(scratch: Path) -> Path:
        path = scratch / "model.onnx"
        subprocess.run([torch_python(), Path(__file__).with_name("optimise_model.py"), tool, source, path], check=True)
        return path

    return _cached(f"{source.stem}-after-{tool}.onnx", make)


def _cached(file: str, make: Callable[[Path], Path]) -> Path:
    """The file appears whole or not at all, however many processes ask for it."""
    path = cache_folder() / file
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            print(f"Preparing {file}, with weights from huggingface.co", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                make(Path(scratch)).replace(path)
    return path


def torch_python() -> Path:
    """An interpreter that has PyTorch and transformers."""
    if given := os.environ.get("REFINTERP_TORCH_PYTHON"):
        return Path(given)
    folder = cache_folder() / "torch"
    python, stamp, wanted = folder / "bin" / "python", folder / "packages.txt", "\n".join(TORCH_PACKAGES)
    with FileLock(folder.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing PyTorch into {folder}, from the package registry", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            # pip, not uv: its configuration may offer a CPU build of PyTorch, which saves gigabytes.
            subprocess.run([python, "-m", "pip", "install", "--quiet", *TORCH_PACKAGES], check=True)
            stamp.write_text(wanted)
    return python


def _download(name: str, scratch: Path) -> Path:
    return Path(hf_hub_download(*DOWNLOADS[name], local_dir=scratch))


def _export(name: str, scratch: Path, form: str = "onnx") -> Path:
    path = scratch / ("model.pt2" if form == "pt2" else "model.onnx")
    subprocess.run([torch_python(), Path(__file__).with_name("export_model.py"), name, path, form], check=True)
    return path


def _halve(name: str, scratch: Path) -> Path:
    """Converted here because not every mirror of the hub has the float16 file, and tests need one model everywhere."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path = scratch / "model.onnx"
    onnx.save(convert_float_to_float16(onnx.load(fetch(name.removesuffix("-fp16"))), keep_io_types=True), path)
    return path


def _build(name: str, scratch: Path) -> Path:
    """By onnxruntime-genai's builder, in the precision that ends the name. Its weights then move into the one file."""
    import onnx

    source = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-c", scratch / "cache", "--extra_options", "hf_token=false"]
    result = ["-o", scratch / "built", "-p", name.rpartition("-")[2], "-e", "cpu"]
    command = [str(part) for part in (torch_python(), "-m", "onnxruntime_genai.models.builder", *result, *source)]
    subprocess.run(command, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    onnx.save(onnx.load(scratch / "built" / "model.onnx"), path := scratch / "model.onnx")
    return path


MAKERS: dict[str, Callable[[str, Path], Path]] = {
    **dict.fromkeys(("resnet50", "distilgpt2", "vit", "t5-encoder"), _export),
    **dict.fromkeys(DOWNLOADS, _download),
    **dict.fromkeys(("minilm-fp16", "t5-encoder-fp16"), _halve),
    **dict.fromkeys(("smollm2-int4", "smollm2-fp32"), _build),
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(MAKERS):
        sys.exit(f"unknown model {', '.join(sorted(unknown))}; choose from {', '.join(MAKERS)}")
    for name in names or MAKERS:
        print(fetch(name))


if __name__ == "__main__":
    main(sys.argv[1:])
