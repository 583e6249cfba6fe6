"""What is known of .pt2 files without torch."""

import zipfile

import pytest

import refinterp
from refinterp.sweep.sources import find_models
from refinterp.targets import validate_target
from refinterp.targets.native import family_of
from refinterp.targets.workers.patience import Patience
from tests.cli.harness import refinterp as command
from tests.cli.harness import save


def write_zip(path, *members):
    with zipfile.ZipFile(path, "w") as archive:
        for member in members:
            archive.writestr(member, "pt2")


def test_a_folders_pt2_files_are_models(tmp_path):
    for name in ("a.pt2", "b.PT2", "weights.pt"):
        write_zip(tmp_path / name, "a/archive_format")
    found = find_models([tmp_path])
    assert [(path.name, family_of(path).default_target) for path in found] == [
        ("a.pt2", "pytorch"),
        ("b.PT2", "pytorch"),
    ]


@pytest.mark.parametrize(
    ("member", "advice"), [("a/archive_format", "give it the ending .pt2"), ("a/data.pkl", "with torch.export.save")]
)
def test_another_file_of_torchs_gets_advice(tmp_path, member, advice):
    write_zip(tmp_path / "model.pt", member)
    for words in ("check model.pt", "convert model.pt -o out.onnx"):
        done = command(tmp_path, words)
        assert (done.returncode, advice in " ".join(done.stderr.split())) == (2, True)


def test_a_compiler_gets_minutes_before_it_counts_as_hung():
    slowness = validate_target("pytorch").framework.slowness_with
    eager, compiled = (Patience(None, slowness({"backend": name})).seconds(4, 0) for name in ("eager", "inductor"))
    assert eager < 60 and compiled > 300


def test_the_target_takes_no_onnx_file(tmp_path):
    save(tmp_path / "model.onnx", "relu")
    with pytest.raises(refinterp.BadInput, match="pytorch does not run ONNX models, only PyTorch files"):
        refinterp.check(tmp_path / "model.onnx", "pytorch")
