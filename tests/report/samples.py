"""Reports to render."""

import math
from dataclasses import replace

from refinterp.results import Finding, Mismatch, NodeScore, Report, Result, Worst

BORDER = ((1.0, 1.0, 1.0), (1.0, 0.0, 1.0), (1.0, 1.0, 1.0))

HOSTILE_NAMES = {
    "html": "</script></title><img src=x onerror=alert(1)><script>alert(2)</script>\"'&]]>",
    "markup": "[bold red]x[/nothing] {{ 7 * 7 }} %s {0}",
    "escapes": "\x1b[2J\x1b]0;title\x07\x9b31m\rPASS\nPASS",
    "bidi": "a\u202eb\u2066c\u200bd\u2028e",
    "not xml": "\x00\x01\x0b\ufffe\uffff\ud800",
    "path": "../../../escaped",
    "long": "n" * 10_000,
    "long with spaces": "n " * 5_000,
}


def wrong(name, cause=1, **changes):
    mismatch = Mismatch(
        name, (1, 32, 28, 28), 3456, "all on the border", Worst((0, 17, 0, 0), 0.444444, 1.0, 5e-7), BORDER
    )
    finding = Finding(
        "wrong",
        (name,),
        "values are outside the allowance",
        operator="AveragePool",
        attributes="kernel_shape=[3,3] pads=[1,1,1,1]",
        mismatch=mismatch,
        explanation="behaves as if count_include_pad=1",
        behaves_as_if="count_include_pad=1",
        impact="moves the output by 3%",
        reproducer=f"repro/{name}/",
        cause=cause,
    )
    return replace(finding, **changes)


def gap(name, kind="unsupported", cause=2):
    return Finding(kind, (name,), "the target refused it", operator="Resize", cause=cause)


def result(*findings, model="m.onnx", target="mxnet", total=509, **changes):
    judged = total - sum(finding.kind in ("crashed", "unsupported", "unchecked") for finding in findings)
    return replace(Result(model, target, "1.9.1", judged, total, findings=findings), **changes)


def report(*results):
    return Report(results)


def pools():
    return report(result(*(wrong(f"n{65 + i}") for i in range(7)), inputs=("x: float32[1,3,224,224], normal",)))


def everything():
    """Every field is set somewhere, and every kind of scalar appears."""
    worst = [
        Worst((), math.inf, -math.inf, math.inf),
        Worst((1,), "NaN", "Infinity", 0.0),
        Worst((2,), 2**63 - 1, -(2**63), 0.0),
        Worst((3,), True, False, 0.0),
        Worst((4,), 1.0, 5e-324, 1e-7),
    ]
    findings = [wrong(f"w{i}", mismatch=Mismatch("t", (5,), 1, "", each)) for i, each in enumerate(worst)]
    scores = (
        NodeScore("NaN", "Relu", "right", 0.0, 1e-7),
        NodeScore("w0", "Max", "wrong", math.inf),
        NodeScore("g", "Resize", "unsupported"),
    )
    return report(
        result(
            wrong("n65"),
            *findings,
            gap("g"),
            scores=scores,
            notes=("Ω",),
            inputs=("x",),
            settings={"a": "b"},
            cpu="avx2",
        ),
        result(target="onnxruntime", unit="layer"),
        Result("bad.onnx", "mxnet", error="bad.onnx is empty", bad_input=True),
    )


def named(name):
    """A report with this name in every place that holds text."""
    mismatch = Mismatch(name, (2,), 1, name, Worst((0,), name, name + "!", 0.0), BORDER)
    texts = dict.fromkeys(["message", "operator", "attributes", "explanation", "impact", "reproducer"], name)
    findings = [wrong(name, mismatch=mismatch, **texts), wrong(name + "2"), wrong(name, 2, kind="optimizer", **texts)]
    scores = (NodeScore(name, name, "wrong", 5.0, 0.1),)
    lines = {"notes": (name,), "inputs": (name,), "settings": {name: name}, "cpu": name, "version": name}
    return report(result(*findings, model=name, target=name, scores=scores, **lines))


def variants(name):
    """Alone, beside another target, and among other models."""
    [only] = named(name).results
    failed = Result(name, name + "2", error=name)
    return [report(only), report(only, failed), report(only, replace(failed, model=name + "2", bad_input=True))]
