"""Real models in onnxruntime's own operators. The slow tests try some of them, and this command tries all:

python -m tests.vendor_models [NAME...]
"""

import sys

import numpy as np

import refinterp
from refinterp.model.load import load_model
from refinterp.report import terminal
from scripts.fetch_models import export, fetch, optimised
from tests.checking.graphs import found
from tests.planted import check_planted

RECIPES = {
    "smollm2-int4": ("smollm2-int4", None),
    "smollm2-fp32": ("smollm2-fp32", None),
    "minilm-int4": ("minilm", "int4"),
    "minilm-fused": ("minilm", "bert-fusions"),
    "distilgpt2-fused": ("distilgpt2", "gpt2-fusions"),
    "whisper-encoder-fused": ("whisper-encoder", "bart-fusions"),
    "whisper-decoder-fused": ("whisper-decoder", "bart-fusions"),
    "resnet50-extended": ("resnet50", "extended"),
    "resnet50-qoperator": ("resnet50", "qoperator"),
}
"""The original, and the tool that it goes through."""
KEEP_THE_MEANING = [name for name in RECIPES if name.endswith(("-fused", "-extended"))]
_GIVE_FLOATS = {"Conv", "MatMul", "Gemm", "Softmax", "ReduceMean", "DequantizeLinear", "SimplifiedLayerNormalization"}


def original(name):
    """The optimiser for transformers knows the patterns of PyTorch's older exporter."""
    source, _ = RECIPES[name]
    return export(source, "legacy") if source.startswith(("distilgpt2", "whisper")) else fetch(source)


def vendor_model(name):
    _, tool = RECIPES[name]
    return optimised(original(name), tool) if tool else original(name)


def five_float_nodes(path):
    """Of as many operators as there are, the vendor's first. A model of integers may have fewer than five."""
    nodes = [n for n in load_model(path).nodes if n.op_type in _GIVE_FLOATS or (n.domain and n.op_type[0] != "Q")]
    seen, ranked = [], []
    for at in np.random.default_rng(0).permutation(len(nodes)):
        ranked.append((seen.count(nodes[at].op_type), not nodes[at].domain, nodes[at].name))
        seen.append(nodes[at].op_type)
    return [name for *_, name in sorted(ranked)[:5]]


def assert_passes(name):
    report = refinterp.check(vendor_model(name))
    print(terminal.render(report, width=120, height=None), flush=True)
    [result] = report.results
    assert (result.verdict, result.judged) == ("pass", result.total)


def assert_faults_are_named(name):
    planted = five_float_nodes(vendor_model(name))
    result = check_planted(vendor_model(name), faults={"wrong": planted, "factor": 1.01})
    print("1% wrong:", *planted, "\nnamed:", *found(result), flush=True)
    assert planted
    assert sorted(found(result)) == sorted(("wrong", node) for node in planted)


def assert_equals_its_original(name):
    report = refinterp.compare(original(name), vendor_model(name))
    print(terminal.render(report, width=120, height=None), flush=True)
    assert report.verdict == "pass"


if __name__ == "__main__":
    for each in sys.argv[1:] or RECIPES:
        print(f"\n{each}")
        assert_passes(each)
        assert_faults_are_named(each)
        if each in KEEP_THE_MEANING:
            assert_equals_its_original(each)
