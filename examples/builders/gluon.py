"""Writes each NAME-symbol.json, and its NAME-0000.params, with MXNet."""

import sys
from pathlib import Path

import mxnet as mx
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision


def resnet18() -> nn.HybridBlock:
    return vision.resnet18_v1(classes=10, prefix="")


def lrn() -> nn.HybridBlock:
    """LRN with its default knorm, which is 2. MXNet's exporter writes 1."""
    net = nn.HybridSequential(prefix="")
    net.add(nn.Conv2D(8, 3, prefix="conv_"))
    net.add(nn.HybridLambda(lambda F, x: F.LRN(x, nsize=5, name="lrn"), prefix=""))
    net.add(nn.Dense(4, prefix="dense_"))
    return net


for path in sys.argv[1:]:
    prefix = path.removesuffix("-symbol.json")
    mx.random.seed(0)
    net = globals()[Path(prefix).name]()
    net.initialize(mx.init.Xavier(magnitude=2))
    net.hybridize()
    net(mx.nd.zeros((1, 3, 32, 32)))
    for name, parameter in net.collect_params(".*(gamma|beta|bias|running_mean|running_var)").items():
        low = 0.5 if name.endswith(("gamma", "var")) else -0.5
        parameter.set_data(mx.nd.random.uniform(low, low + 1, parameter.shape))
    net.export(prefix)
