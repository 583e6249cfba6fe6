"""The operators that onnxruntime's level `all` writes for one processor."""

from refinterp.oracle.registry import REFUSED

_NAMES = "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample"
_REASON = (
    "its memory layout depends on the processor that saved the model; "
    "save it at the level `extended`, with graph_optimization_level = ORT_ENABLE_EXTENDED"
)
REFUSED.update({("com.microsoft.nchwc", name): _REASON for name in _NAMES.split()})
