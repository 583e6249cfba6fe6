"""What can be switched in onnxruntime's optimiser, and which of its passes change a model."""

import contextlib
import os
import re
import tempfile
from typing import Any, Dict, List, Tuple, Union

from . import importer

RULES = """
    ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion DivMulFusion FuseReluClip
    GemmSumFusion GemmTransposeFusion NotWhereFusion LabelEncoderFusion ClipQuantRewrite ReluQuantRewrite
"""
"""Rewrite rules, which the log never names. A release ignores the names that it lacks."""
CLEAN_UPS = """
    CastChainElimination CastElimination NoopElimination ExpandElimination EliminateSlice EliminateDropout
    UnsqueezeElimination PreShapeNodeElimination EliminateIdentity CommonSubexpressionElimination ConstantSharing
    ConstantFolding FreeDimensionOverrideTransformer Level2_RuleBasedTransformer Level1_RuleBasedTransformer
"""
"""These lay bare the patterns that fusions look for, so they are suspected last. The final two hold all the rules."""
UNLOGGED = """
    DoubleQDQPairsRemover MatMulAddFusion ReshapeFusion QDQPropagationTransformer TransposeOptimizer
    TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer QDQSelectorActionTransformer GemmActivationFusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion ConvActivationFusion GeluFusion LayerNormFusion
    SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion GatherToSplitFusion GatherSliceToSplitFusion
    GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion SkipLayerNormFusion FastGeluFusion QuickGeluFusion
    BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion MatMulActivationFusion GeluApproximation
    QDQFinalCleanupTransformer NchwcTransformer NhwcTransformer ConvAddActivationFusion
"""
"""The graph transformers of the releases that log none, such as 1.16, in the order in which they run."""
ENTRIES = {
    "session.x64quantprecision": "1",
    "session.qdq_matmulnbits_accuracy_level": "1",
    "session.disable_double_qdq_remover": "1",
    "session.disable_quant_qdq": "1",
    "session.disable_aot_function_inlining": "1",
    "session.disable_prepacking": "1",
}

_LOGGED = re.compile(r"\] GraphTransformer (\w+) modified: ([01]) with status")
_ONE_NODE = (
    b"\x08\x07\x42\x02\x10\x0d\x3a\x26\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Abs\x12\x01g"
    b"\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01"
)
"""The model y = Abs(x). An old release's environment may lack the onnx package."""


def switches(options: Dict[str, str]) -> Dict[str, Any]:
    everything = dict(options, optimization="all", disabled_optimizers="")
    required = {name for name, _ in _logged(_ONE_NODE, dict(everything, optimization="disabled"))}
    logged = [name for name, _ in _logged(_ONE_NODE, everything) if name not in required] or UNLOGGED.split()
    fusions = [name for name in reversed(logged) if name not in CLEAN_UPS.split()]  # a late one builds on early ones
    entries = [
        [key, value, 'SessionOptions.add_session_config_entry("{}", "{}")'.format(key, value)]
        for key, value in ENTRIES.items()
        if options.get(key) != value
    ]
    names = list(importer.LEVELS)
    levels = [
        ["optimization", name, "SessionOptions.graph_optimization_level = " + importer.LEVELS[name].name]
        for name in reversed(names[: names.index(options["optimization"])])
    ]
    return {
        "passes": list(dict.fromkeys(RULES.split() + fusions + CLEAN_UPS.split())),
        "disabled": importer.disabled_passes(options),
        "usage": "a keyword of InferenceSession",
        "settings": entries + levels,
    }


def applied(path: str, options: Dict[str, str]) -> List[str]:
    names = dict.fromkeys(name for name, modified in _logged(path, options) if modified == "1")
    if "RemoveDuplicateCastTransformer" in names:  # it runs inside this one, which logs its changes once more
        names.pop("CastFloat16Transformer", None)
    return list(names)


def _logged(model: Union[str, bytes], options: Dict[str, str]) -> List[Tuple[str, str]]:
    """Each pass that ran, with "1" if it changed the graph. The log goes to the process's standard error."""
    with tempfile.TemporaryFile() as log:
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            with contextlib.suppress(Exception):  # the passes have run by the time that most models are refused
                importer.open_session(model, True, options, is_verbose=True)
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        log.seek(0)
        return _LOGGED.findall(log.read().decode(errors="replace"))
