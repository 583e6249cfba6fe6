"""A crash carries what the framework said last."""

import pytest

import refinterp
from refinterp.targets import open_target
from refinterp.targets.interface import Crashed
from tests.models import make_model, node, normal
from tests.targets.test_worker import FEEDS, model_of


def test_a_crash_has_the_assertion_but_no_stack_and_no_earlier_chatter(backend):
    spec = backend("""
        if self.operator == "Relu":
            print("chatter")
        else:
            import ctypes
            ctypes.CDLL(None)["__assert_fail"](b"rank == 4", b"kernel.c", 12, b"neg")
    """)
    with open_target(spec) as target:
        target.run_once(model_of("Relu"), FEEDS, optimize=False)
        with pytest.raises(
            Crashed, match=r"SIGABRT; its last output: [^|]*kernel\.c:12: neg: [^|]*rank == 4' failed\.$"
        ):
            target.run_once(model_of("Neg"), FEEDS, optimize=False)


def test_crashes_share_a_cause_whatever_they_printed(backend):
    spec = backend("""
        if self.model.graph.node[0].name != "silent":
            print("in", self.model.graph.node[0].name)
        os.abort()
    """)
    names = ["first", "second", "silent"]
    model = make_model(
        [node("Neg", "x", f"{name}_y", name) for name in names], {"x": normal(3)}, [f"{n}_y" for n in names]
    )
    findings = refinterp.check(model, spec).results[0].findings
    assert [finding.message.rpartition("SIGABRT")[2] for finding in findings] == [
        "; its last output: in first",
        "; its last output: in second",
        "",
    ]
    assert {(finding.kind, finding.cause) for finding in findings} == {("crashed", 0)}
