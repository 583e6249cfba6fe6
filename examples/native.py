"""Writes example models in the frameworks' own formats, with seeded weights.

python examples/native.py mobilenet.h5 lstm.h5

The name picks the model. Each is built by its framework, in the environment that refinterp installs for it.
"""

import sys
from pathlib import Path

from refinterp.targets.catalog import recipe
from refinterp.targets.install.environments import build
from refinterp.targets.scratch import Scratch

BUILDERS = Path(__file__).with_name("builders")
MODELS = {
    "keras2": ("mobilenet.h5", "lstm.h5", "siamese.h5"),
    "keras3": ("mobilenet.keras", "lstm.keras", "siamese.keras", "saved_model", "frozen.pb"),
    "gluon": ("resnet18-symbol.json", "lrn-symbol.json"),
}
ENVIRONMENTS = {"keras2": ("keras", "keras2"), "keras3": ("keras", "keras3"), "gluon": ("mxnet", "python311")}


def write(*paths: Path) -> None:
    for framework, names in MODELS.items():
        if wanted := [path for path in paths if path.name in names]:
            run_script(framework, BUILDERS / f"{framework}.py", *wanted)


def run_script(framework: str, script: Path, *arguments: Path) -> None:
    environment = build(recipe(*ENVIRONMENTS[framework]), framework)
    with Scratch() as scratch:
        variables = environment.variables() | {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": str(scratch.folder)}
        if scratch.run([environment.python, str(script), *map(str, arguments)], variables):
            raise RuntimeError(f"{script.name} failed:\n{scratch.log_tail(3000)}")


if __name__ == "__main__":
    known = [name for names in MODELS.values() for name in names]
    targets = [Path(argument) for argument in sys.argv[1:]]
    if not targets or any(path.name not in known for path in targets):
        sys.exit(f"name one or more of {', '.join(known)}")
    write(*targets)
