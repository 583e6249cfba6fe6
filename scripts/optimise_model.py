"""Optimise an ONNX model. fetch_models.py runs this in an environment that has the optimisers.

python scripts/optimise_model.py onnxslim|onnxscript IN.onnx OUT.onnx
"""

import sys

import onnx
import onnxscript.optimizer
import onnxslim

OPTIMISERS = {"onnxslim": onnxslim.slim, "onnxscript": onnxscript.optimizer.optimize}

if __name__ == "__main__":
    tool, source, path = sys.argv[1:]
    onnx.save(OPTIMISERS[tool](onnx.load(source)), path)
