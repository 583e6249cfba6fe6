"""`command:PROGRAM ARGS`, on compiled programs and on scripts around them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest
from onnx import numpy_helper

from refinterp import check
from refinterp.cli.options import parse_options
from refinterp.converters.command import exchange
from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.sweep import fingerprints
from refinterp.targets import install_target, list_targets, open_target, validate_target
from refinterp.targets.catalog import file_name
from refinterp.targets.interface import Crashed, Hung, Refused
from tests.cli.harness import ROOT, refinterp, save
from tests.models import make_model, node, normal, parse
from tests.sweep.work import wait_until
from tests.targets.test_worker import is_alive

pytestmark = pytest.mark.skipif(not shutil.which("cc") or sys.byteorder != "little", reason="needs a C compiler")

RUNTIME = ROOT / "examples/command/tiny_runtime.c"
FIXED = Path(__file__).with_name("fixed_model.c")
WRONG_TANH = ("tanhf(", "1.001f * tanhf(")
FEEDS = {"x": normal(4, 8)}
NEG = make_model([node("Neg", "x", "y")], FEEDS)
NETWORK = make_model(
    [
        node("MatMul", "x, w", "product"),
        node("Add", "product, b", "sum"),
        node("Tanh", "sum", "t"),
        node("Relu", "t", "y"),
    ],
    {"x": normal(16, 24)},
    weights={"w": normal(24, 20) / 5, "b": normal(20)},
)
BUILT_IN = make_model(
    [node("Relu", "w", "z"), node("Neg", "x", "negated"), node("Tanh", "negated", "y")],
    {"x": normal(4, 8), "w": normal(4, 8)},
    ["y", "z"],
)


def compiled(folder, source, *edit):
    """The target that is built from the source, with one piece of it replaced."""
    text = source.read_text()
    assert not edit or edit[0] in text
    (folder / "source.c").write_text(text.replace(*edit) if edit else text)
    subprocess.run(["cc", folder / "source.c", "-o", folder / "program", "-lm"], check=True)
    return f"command:{shlex.quote(str(folder / 'program'))}"


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("runtime"), RUNTIME)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("refinterp.targets.logs.cache_folder", lambda: tmp_path)


@pytest.fixture
def script(tmp_path, runtime):
    """Writes a shell script that starts in its folder. There, `run` runs the right runtime."""

    def write(body):
        run = runtime.partition(":")[2]
        path = tmp_path / "script"
        path.write_text(f'#!/bin/sh\nhome=$PWD\nfor folder; do :; done\ncd "$folder"\nrun() {{ {run} .; }}\n{body}\n')
        path.chmod(0o755)
        return "command:./script"

    return write


def result_of(model, target, **keywords):
    [result] = check(model, target, **keywords).results
    return result


def found(result):
    return [(finding.kind, *finding.nodes) for finding in result.findings]


def run_once(target, model=NEG, feeds=FEEDS, **keywords):
    with open_target(target, **keywords) as opened:
        return opened.run_once(load_model(model), feeds, optimize=False)


def reproduce(finding):
    script = Path(finding.reproducer).absolute() / "reproduce.py"
    return subprocess.run([sys.executable, script], cwd="/", capture_output=True, text=True)


def test_a_right_program_passes_node_by_node(runtime):
    result = result_of(NETWORK, runtime)
    assert (result.verdict, result.judged, result.notes) == ("pass", 4, ())


def test_a_planted_fault_is_named_shrunk_and_reproduced_until_it_is_fixed(tmp_path):
    result = result_of(NETWORK, compiled(tmp_path, RUNTIME, *WRONG_TANH), repro="repro")
    assert found(result) == [("wrong", "t")]
    folder = Path(result.findings[0].reproducer)
    assert [each.op_type for each in onnx.load(folder / "model.onnx").graph.node] == ["Tanh"]
    assert np.prod(onnx.load_tensor(folder / "test_data_set_0/input_0.pb").dims) <= 64
    done = reproduce(result.findings[0])
    assert done.returncode == 1 and "elements are wrong" in done.stdout
    compiled(tmp_path, RUNTIME)
    assert reproduce(result.findings[0]).returncode == 0


def test_a_crash_is_put_down_to_its_node_with_its_last_output(tmp_path):
    crash = ("tanhf(x)", '(fputs("no table for tanh\\n", stderr), *(volatile float *)0)')
    result = result_of(NETWORK, compiled(tmp_path, RUNTIME, *crash), repro="repro")
    assert found(result) == [("crashed", "t")] and result.judged >= 3
    assert result.findings[0].message.endswith("killed by SIGSEGV; its last output: no table for tanh")
    assert "SIGSEGV" in reproduce(result.findings[0]).stderr
    [log] = (tmp_path / "logs").iterdir()
    assert "no table" in log.read_text() and any(str(log) in note for note in result.notes)


def test_a_refused_node_is_unsupported_and_the_rest_is_judged(runtime):
    result = result_of(
        make_model([node("Neg", "x", "a"), node("Abs", "a", "b"), node("Tanh", "b", "y")], FEEDS), runtime
    )
    assert (result.verdict, result.judged, found(result)) == ("incomplete", 2, [("unsupported", "b")])
    assert result.findings[0].message.endswith("Abs is not supported (exit status 1)")


def test_a_fault_that_needs_optimize_is_the_optimisers(script, tmp_path):
    compiled(tmp_path, RUNTIME, *WRONG_TANH)
    target = script('if grep -qx "optimize 1" request.txt; then "$home/program" .; else run; fi')
    [finding] = result_of(NETWORK, target).findings
    assert finding.kind == "optimizer" and "t" in finding.nodes


@pytest.mark.parametrize(
    ("body", "failure", "message"),
    [
        ("echo oh; kill -ABRT $$", Crashed, "killed by SIGABRT; its last output: oh$"),
        ("run; sh -c 'kill -SEGV $$'; exit $?", Crashed, "killed by SIGSEGV"),
        ("echo \"thread 'main' panicked at a.rs:1:2:\"; exit 101", Crashed, "panicked at a.rs:1:2"),
        ("run; exit 101", Refused, "^the program exited with status 101$"),
        ('echo "no $folder/model.onnx"; exit 255', Refused, r"^no model.onnx \(exit status 255\)$"),
        ("echo done", Refused, "status 0, but it wrote no output_0.* for 'y'; its last output: done"),
        ("run; mv output_0.bin output_1.bin", Refused, "no output_0"),
        ("run; cp output_0.bin output_1.bin", Refused, "wrote output_1, but the last output is output_0"),
        ("run; cp output_0.bin test_data_set_0/output_0.raw", Refused, "keep one"),
        ("mkfifo output_0.bin", Refused, "no output_0"),
        (": > output_0.pb", Refused, "output_0.pb is empty"),
        ("head -c 100 test_data_set_0/input_0.pb > output_0.pb", Refused, "not a valid TensorProto"),
        ("echo text > output_0.npy", Refused, "output_0.npy can't be read"),
        ("run; echo >> output_0.bin", Refused, r"129 bytes, which is not the float32 of shape \[4, 8\]"),
        ("run; echo float32 -1 8 > output_0.txt", Refused, "output_0.txt is not a type and a shape"),
        ("run; : > output_0.txt", Refused, "output_0.txt is not a type and a shape"),
        ('run; rm -r "$folder"', Refused, "no output_0"),
    ],
)
def test_how_a_run_can_fail(script, body, failure, message):
    with pytest.raises(failure, match=message):
        run_once(script(body))


def test_a_hang_is_killed_with_its_children(script, tmp_path):
    with pytest.raises(Hung, match="its last output: stuck"):
        run_once(script('sleep 600 & echo $! > "$home/child"; echo stuck; wait'), timeout=2)
    child = int((tmp_path / "child").read_text())
    wait_until(lambda: not psutil.pid_exists(child) or not is_alive(psutil.Process(child)), 20)


BARE = "run; rm output_*.txt"
WRONG = {
    "another shape": "run; echo float32 8 4 > output_0.txt",
    "another type": "run; echo int32 4 8 > output_0.txt",
    "truncated": f"{BARE}; truncate -s 124 output_0.bin",
    "empty": f"{BARE}; : > output_0.bin",
    "a byte more": f"{BARE}; echo >> output_0.bin",
    "twice": f"{BARE}; cat output_0.bin output_0.bin > both; mv both output_0.bin",
    "the input": "cp test_data_set_0/input_0.pb output_0.pb",
    "stale": 'run; [ -e "$home/old" ] || cp output_0.bin "$home/old"; cp "$home/old" output_0.bin',
    "a changed input": "head -c 128 /dev/zero > test_data_set_0/raw/input_0.bin; run",
    "crashes later": 'run; [ -e "$home/x" ] || cp output_0.bin "$home/x"; cmp output_0.bin "$home/x" || kill -SEGV $$',
}


@pytest.mark.parametrize("body", WRONG.values(), ids=WRONG)
def test_a_wrong_answer_fails(script, body):
    assert result_of(NEG, script(body)).verdict == "fail"


def test_a_damaged_intermediate_is_named_and_hides_no_fault(script, tmp_path):
    compiled(tmp_path, RUNTIME, *WRONG_TANH)
    result = result_of(NETWORK, script('"$home/program" .; [ ! -e output_1.bin ] || echo >> output_1.bin'))
    assert result.verdict == "fail" and any("can't be used: output_1.bin has" in note for note in result.notes)


def test_npy_files_may_have_any_byte_order_but_only_onnx_types(script, tmp_path):
    target = script('cp "$home/answer.npy" output_0.npy')
    np.save(tmp_path / "answer.npy", np.asfortranarray(-FEEDS["x"]).astype(">f4"))
    assert np.array_equal(run_once(target)["y"], -FEEDS["x"])
    np.save(tmp_path / "answer.npy", FEEDS["x"].view("V4"))
    with pytest.raises(Refused, match="no ONNX type"):
        run_once(target)


def test_no_output_is_left_from_the_run_before(script):
    once = script('[ -e "$home/ran" ] || run; : > "$home/ran"')
    assert result_of(NEG, once).verdict == "incomplete"


@pytest.mark.parametrize(
    "body",
    [
        "run; mv output_0.* test_data_set_0/raw",
        f"{BARE}; mkdir -p a/b; mv output_0.bin a/b/output_0.raw",
        f"{BARE}; mv output_0.bin y_0.raw",
    ],
)
def test_outputs_may_be_in_any_subfolder_and_go_by_name(script, body):
    results = run_once(script(body), make_model([node("Neg", "x", "/y:0")], FEEDS))
    assert np.array_equal(results["/y:0"], -FEEDS["x"])


def test_an_input_file_is_no_output(script):
    with pytest.raises(Refused, match="no output_0"):
        run_once(script(":"), make_model([node("Identity", "x", "input_0")], FEEDS))


def test_bare_files_are_judged_with_a_note_on_their_shapes(script, tmp_path):
    result = result_of(NETWORK, script(BARE))
    assert (result.verdict, result.judged) == ("pass", 4) and "only their sizes and values" in result.notes[0]
    compiled(tmp_path, RUNTIME, *WRONG_TANH)
    result = result_of(NETWORK, script('"$home/program" . && rm output_*.txt'), repro="repro")
    assert found(result) == [("wrong", "t")] and "elements are wrong" in reproduce(result.findings[0]).stdout


def test_the_shape_of_a_bare_file_may_depend_on_values(script, tmp_path):
    model = parse("g (float[2, 2] x) => (int64[2, N] y) { y = NonZero(x) }")
    np.array([[0, 1, 1], [1, 0, 1]]).tofile(tmp_path / "answer")
    results = run_once(script('cp "$home/answer" output_0.bin'), model, {"x": np.float32([[0, 1], [2, 3]])})
    assert results["y"].tolist() == [[0, 1, 1], [1, 0, 1]]


def test_packed_elements_must_fill_their_file_exactly():
    int4 = np.dtype(ml_dtypes.int4)
    assert exchange.from_bytes(b"\x21\x0f", int4, [3]).tolist() == [1, 2, -1]
    assert all(exchange.from_bytes(data, int4, [3]) is None for data in (b"", b"\x21", b"\x21\x0f\x00"))


def test_what_the_program_is_given(script, tmp_path):
    feeds = {"../x": normal(2, 3), "words": np.array(["é"], object)}
    model = make_model([node("Shape", "../x", "y")], feeds)
    target = script('printf "%s\\n" "$@" > "$home/arguments"; cp -r . "$home/copy"') + " 'a b' '$HOME;' * --k=v:w"
    given = ["threads=1", "command:mode=a b", f"{target}:threads=x=4"]
    with pytest.raises(Refused):
        run_once(target, model, feeds, options=parse_options(given))
    assert (tmp_path / "arguments").read_text().splitlines()[:-1] == ["a b", "$HOME;", "*", "--k=v:w"]
    assert (tmp_path / "copy/request.txt").read_text().splitlines() == [
        "optimize 0",
        "option threads=x=4",
        "option mode=a b",
        "input_0 float32 2 3",
        "input_1 string 1",
        "output_0 int64",
    ]
    data = tmp_path / "copy/test_data_set_0"
    assert (data / "raw/input_0.bin").read_bytes() == feeds["../x"].tobytes()
    assert (data / "raw/input_1.bin").read_bytes() == b"\x02\0\0\0\xc3\xa9"
    assert np.array_equal(numpy_helper.to_array(onnx.load_tensor(data / "input_0.pb")), feeds["../x"])
    assert onnx.load(tmp_path / "copy/model.onnx").graph.node[0].op_type == "Shape"


@pytest.mark.parametrize("options", [{}, {"fixed_model": "true"}])
def test_a_program_with_its_model_built_in(tmp_path, options):
    result = result_of(BUILT_IN, compiled(tmp_path, FIXED), options=options)
    assert (result.verdict, result.judged) == ("pass", 3)
    assert any("only the whole model" in note for note in result.notes) == (not options)
    result = result_of(BUILT_IN, compiled(tmp_path, FIXED, *WRONG_TANH), options=options, repro="repro")
    assert found(result) == [("wrong", "negated", "y")]
    assert "elements are wrong" in reproduce(result.findings[0]).stdout


def test_a_built_in_model_is_never_taken_for_a_part_of_itself(tmp_path):
    model = load_model(BUILT_IN)
    other = load_model(
        make_model([node("Add", "x, w", "y"), node("Relu", "w", "z")], dict.fromkeys("xw", FEEDS["x"]), "yz")
    )
    with open_target(compiled(tmp_path, FIXED), model) as target:
        target.run_once(model, dict.fromkeys("xw", FEEDS["x"]), optimize=True)
        with pytest.raises(Refused, match="only the whole model"):
            target.load(other, optimize=True)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("command", {}, "write command:PROGRAM"),
        ("command: ", {}, "write command:PROGRAM"),
        ("command:./absent", {}, "./absent, does not exist"),
        ("command:plain", {}, "is not on PATH; write ./plain"),
        ("command:./plain", {}, "is not executable"),
        ("command:true 'a", {}, "no closing quotation"),
        ("command:true", {"command:true -v:k": "1"}, "not among the targets"),
        ("command:true", {"k": "1\noptimize 0"}, "line break"),
        ("command:true", {"fixed_model": "yes"}, "true or false"),
    ],
)
def test_a_mistake_is_bad_input(tmp_path, target, options, message):
    (tmp_path / "plain").touch()
    with pytest.raises(BadInput, match=message):
        check(NEG, target, options=options)


def test_a_program_that_does_not_start_is_not_said_to_lack_operators(script, tmp_path):
    result = result_of(NEG, script("no-such-runtime"))
    assert "no-such-runtime" in result.error and not result.findings
    (tmp_path / "script").write_text("no first line")
    assert "#!/bin/sh" in result_of(NEG, "command:./script").error


def test_it_is_listed_and_needs_no_installing():
    assert [status.ready for status in list_targets() if status.name == "command:PROGRAM"] == [True]
    with pytest.raises(BadInput, match="needs no installing"):
        install_target("command:true")


def test_file_names_are_safe_and_distinct():
    specs = ["command:../a", "command:..-a", "command:.. a", f"command:{'é' * 300}", f"command:{'é' * 301}"]
    names = set(map(file_name, specs))
    assert len(names) == len(specs) and all("/" not in name and len(os.fsencode(name)) < 200 for name in names)
    assert [file_name(spec) for spec in ("backend:a.b", "onnxruntime@1.2")] == ["backend-a.b", "onnxruntime@1.2"]


def test_a_sweep_notices_a_changed_program_or_script(script, tmp_path):
    target, seen = script("a") + " helper.py", set()
    for change in (lambda: None, lambda: script("b"), (tmp_path / "helper.py").touch):
        change()
        seen.add(fingerprints.frameworks([target], None))
    assert len(seen) == 3 and validate_target(target).files == [tmp_path / "script", Path("helper.py")]


def test_conform_in_two_processes_with_every_report(tmp_path):
    compiled(tmp_path, RUNTIME, *WRONG_TANH)
    target = f"command:../{tmp_path.name}/program --mode=a:b"
    done = refinterp(tmp_path, "conform --ops Tanh,Neg --cases 4 -j 2 --json r.json --html r.html --repro r -t", target)
    results = {result["model"]: result for result in json.loads((tmp_path / "r.json").read_text())["results"]}
    assert done.returncode == 1 and results["Tanh"]["verdict"] == "fail" != results["Neg"]["verdict"]
    assert results["Tanh"]["target"] == target and "--mode=a:b" in (tmp_path / "r.html").read_text()
    assert list((tmp_path / "r").rglob("reproduce.py"))


def test_a_missing_program_stops_a_check_before_any_work(tmp_path):
    save(tmp_path / "m.onnx", "relu")
    done = refinterp(tmp_path, "check m.onnx -t backend:absent -t command:./absent")
    assert done.returncode == 2 and "./absent, does not exist" in done.stderr


def test_a_script_around_onnxruntime():
    target = f"command:{shlex.join([sys.executable, str(ROOT / 'examples/command/with_onnxruntime.py')])}"
    result = result_of(ROOT / "examples/tiny.onnx", target, repeat=1)
    assert (result.verdict, result.judged, result.notes) == ("pass", 3, ())
