"""A run that is played from a tape, with fused steps, against one that goes node by node and against plain loops."""

import math
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest

import refinterp
from benchmarks.workloads import real
from refinterp.conform import node_tests
from refinterp.conform.generators import GENERATORS, generate
from refinterp.errors import InvalidNode, LimitExceeded, RefinterpError
from refinterp.model.values import leaves, map_tensors, outline
from refinterp.oracle import replay
from refinterp.oracle.call import Call
from refinterp.oracle.kernels.cpu import memory, programs, threads
from refinterp.oracle.replay import fusion
from tests.kernels.plain import assert_same_bits, chain, layouts, normal, sample
from tests.models import make_model, node, parse


def warmed(model, feeds):
    interpreter = refinterp.Interpreter(model)
    interpreter.run(feeds), interpreter.run(feeds)
    return interpreter


def assert_same_outputs(got, expected):
    assert {name: outline(x) for name, x in got.items()} == {name: outline(x) for name, x in expected.items()}
    for x, y in zip(leaves(list(got.values())), leaves(list(expected.values())), strict=True):
        (assert_same_bits if y.dtype == np.float64 else np.testing.assert_array_equal)(x, y)


def assert_replays(model, feeds, *others):
    """An interpreter's first run goes node by node, its second is recorded, and the later ones are played."""
    interpreter = refinterp.Interpreter(model)
    first = interpreter.run(feeds)
    assert_same_outputs(interpreter.run(feeds), first)
    for other in others:
        assert_same_outputs(interpreter.run(other), refinterp.Interpreter(model).run(other))
    assert_same_outputs(interpreter.run(feeds), first)


@pytest.fixture
def calls(monkeypatch):
    """The operators of the nodes that run whole, and the word "program" for each launch of one."""
    found, run, launch = [], Call.run, programs.Launch.__init__
    monkeypatch.setattr(Call, "run", lambda call, *more: found.append(call.node.op_type) or run(call, *more))
    monkeypatch.setattr(programs.Launch, "__init__", lambda *more: found.append("program") or launch(*more))
    return found


LAYER_NORM = """
g (double[2,9,257] x, double[2,9,257] skip) => (double[2,9,257] y) {
    s = Add(x, skip)  mean = ReduceMean(s, last)  c = Sub(s, mean)  q = Pow(c, two)  v = ReduceMean(q, last)
    e = Add(v, small)  d = Sqrt(e)  n = Div(c, d)  m = Mul(n, scale)  y = Add(m, shift)
}"""


def in_order(values):
    total = 0.0
    for value in values:
        total += value
    return total


def test_a_spelled_out_normalisation_is_one_launch_with_the_bits_of_a_plain_loop(calls):
    scale, shift = normal(257), normal(1, 257)[0]
    model = parse(LAYER_NORM, last=[-1], two=2.0, small=1e-5, scale=scale, shift=shift)
    x, skip = normal(2, 2, 9, 257)
    interpreter = warmed(model, [skip, skip])
    calls.clear()
    y = interpreter.run([x, skip])["y"]
    assert calls == ["program"]
    for index in np.ndindex(2, 9):
        row = [a + b for a, b in zip(x[index].tolist(), skip[index].tolist(), strict=True)]
        mean = in_order(row) / 257
        deviation = math.sqrt(in_order((a - mean) * (a - mean) for a in row) / 257 + 1e-5)
        assert y[index].tolist() == [(a - mean) / deviation * b + c for a, b, c in zip(row, scale, shift, strict=True)]


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 5, 4100), (13, 600, 331), (700, 3, 7), (9, 2, 2100)])
def test_a_product_with_what_follows_has_the_bits_of_a_plain_loop(calls, rows, depth, columns):
    x, w, bias, skip = normal(rows, depth), normal(depth, columns), normal(columns), normal(rows, columns)
    nodes = [
        node("MatMul", "x, w", "p"),
        node("Add", "bias, p", "b"),
        node("Sub", "b, skip", "s"),
        node("Relu", "s", "y"),
    ]
    feeds = {"x": x, "skip": skip}
    interpreter = warmed(make_model(nodes, feeds, weights={"w": w, "bias": bias}), {"x": -x, "skip": -skip})
    calls.clear()
    y = interpreter.run(feeds)["y"]
    assert calls == ["program"]
    np.testing.assert_allclose(y, np.maximum(x @ w + bias - skip, 0), atol=1e-12)
    for i, j in sample(y.shape, 20):
        assert y[i, j] == max(bias[j] + chain(zip(x[i], w[:, j], strict=True)) - skip[i, j], 0.0)


UNARY = ["Relu", "Erf", "Tanh", "Sigmoid", "Exp", "Sqrt", "Softmax", "HardSigmoid", "Pow", "Abs", "Sin"]


class RandomChain:
    """Nodes that read any earlier results, and new operands that broadcast in any way."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.nodes, self.feeds, self.weights = [], {}, {"last": [-1]}
        self.shape = random.choice([(2, 3, 5, 173), (1, 7, 1, 700), (3, 2, 401, 2), (1, 1, 3, 2500), (1, 1, 2, 8192)])
        self.shapes = {}
        self.begin()
        for _ in range(random.choice([2, 4, 8, 16, 60])):
            random.choice([self.binary, self.binary, self.binary, self.unary, self.fold, self.reshape])()
        outputs = [name for name in self.shapes if name not in self.feeds and random.random() < 0.15]
        outputs = list(dict.fromkeys([*outputs, self.nodes[-1].output[0]]))
        self.model = make_model(self.nodes, self.feeds, outputs, self.weights)

    def operand(self, shape, table=None):
        name = f"x{len(self.feeds) + len(self.weights)}"
        table = self.random.choice([self.feeds, self.weights]) if table is None else table
        table[name] = self.values(shape)
        return name

    def values(self, shape):
        generator = np.random.default_rng(self.random.getrandbits(32))
        x = np.asarray(generator.standard_normal(shape), np.float32)
        for special in (np.nan, np.inf, -np.inf, 0.0, -0.0):
            x[generator.random(shape) < 2e-5] = special
        return x

    def other_feeds(self):
        return {name: self.random.choice(list(layouts(self.values(x.shape)))) for name, x in self.feeds.items()}

    def add(self, op_type, inputs, shape, **attributes):
        self.nodes.append(node(op_type, ", ".join(inputs), name := f"t{len(self.nodes)}", **attributes))
        self.shapes[name] = shape

    def begin(self):
        *leading, length = shape = self.shape
        kind = self.random.choice(["MatMul", "Conv", "Neg", "input"])
        if kind == "MatMul":
            self.add(kind, [self.operand((*leading, 5), self.feeds), self.operand((5, length))], shape)
        elif kind == "Conv":
            x = self.operand((shape[0], 2, *shape[2:]), self.feeds)
            self.add(kind, [x, self.operand((shape[1], 2, 3, 3)), self.operand(shape[1:2])], shape, pads=[1] * 4)
        else:
            self.add("Identity" if kind == "input" else kind, [self.operand(shape, self.feeds)], shape)

    def earlier(self):
        name = self.random.choice([*self.shapes][-3:] if self.random.random() < 0.8 else [*self.shapes])
        return name, self.shapes[name]

    def binary(self):
        (a, shape), (b, other) = self.earlier(), self.earlier()
        if other[:-1] != shape[:-1] or self.random.random() < 0.5:
            other = tuple(self.random.choice([size, size, 1]) for size in (*shape[:-1], self.shape[-1]))
            b = self.operand(other := other[self.random.randint(0, len(other)) :])
        op_type = self.random.choice(["Add", "Sub", "Mul", "Div", "Max", "Min"])
        self.add(op_type, self.random.sample([a, b], 2), np.broadcast_shapes(shape, other))

    def unary(self):
        x, shape = self.earlier()
        op_type = self.random.choice(UNARY)
        self.weights[exponent := f"e{len(self.nodes)}"] = np.float32(self.random.choice([2, 3, 4]))
        self.add(op_type, [x, exponent] if op_type == "Pow" else [x], shape)

    def fold(self):
        x, shape = self.earlier()
        op_type = self.random.choice(["ReduceMean", "ReduceSum", "ReduceMax", "LayerNormalization"])
        if op_type == "LayerNormalization":
            self.add(op_type, [x, self.operand(shape[-1:]), self.operand(shape[-1:])], shape)
        else:
            self.add(op_type, [x, "last"], (*shape[:-1], 1))

    def reshape(self):
        x, (*leading, length) = self.earlier()
        self.weights[sizes := f"s{len(self.nodes)}"] = shape = (*self.random.sample(leading, len(leading)), length)
        self.add("Reshape", [x, sizes], shape)


@pytest.mark.parametrize("seed", range(120))
def test_random_chains(monkeypatch, seed):
    monkeypatch.setattr(threads, "COUNT", 1 + seed % 3)
    monkeypatch.setattr(memory, "MAPPED", 0 if seed % 2 else memory.MAPPED)
    made = RandomChain(seed)
    assert_replays(made.model, made.feeds, made.other_feeds())


def test_most_nodes_of_random_chains_are_fused(calls):
    chains = list(map(RandomChain, range(20)))
    interpreters = [warmed(made.model, made.feeds) for made in chains]
    calls.clear()
    for interpreter, made in zip(interpreters, chains, strict=True):
        interpreter.run(made.feeds)
    assert 20 <= calls.count("program") <= len(calls) < sum(len(made.nodes) for made in chains) / 3


def test_values_that_fill_the_scratch_space():
    """The first half of the steps all stay alive, in the longest rows."""
    half = programs.MOST_STEPS // 2 - 1
    nodes = [node("Tanh", f"t{i}", f"t{i + 1}") for i in range(half)] + [node("ReduceSum", f"t{half}, last", "s0")]
    nodes += [node("Add", f"s{i}, t{i + 1}", f"s{i + 1}") for i in range(half)]
    feeds = {"t0": normal(11, programs.LONGEST_ROW)}
    assert_replays(make_model(nodes, feeds, weights={"last": [-1]}), feeds, {"t0": -feeds["t0"]})


def assert_case_replays(case):
    """The recording sees other values than the last run, so whatever it took for a constant would show."""
    other = {name: map_tensors(lambda x: np.roll(x, 1), x) for name, x in case.feeds.items()}
    try:
        refinterp.Interpreter(case.model).run(case.feeds)
    except RefinterpError:
        return 0
    try:
        refinterp.Interpreter(case.model).run(other)
    except RefinterpError:
        other = case.feeds
    assert_replays(case.model, case.feeds, other)
    return 1


@pytest.fixture
def fusing_small_tensors(monkeypatch):
    monkeypatch.setattr(fusion, "SMALL", 1)


@pytest.mark.usefixtures("fusing_small_tensors")
def test_generated_cases_of_every_operator():
    played = [assert_case_replays(generate(name, Random(seed))) for name in GENERATORS for seed in range(2)]
    assert sum(played) == len(played)


@pytest.mark.slow
@pytest.mark.usefixtures("fusing_small_tensors")
def test_the_node_tests_of_onnx():
    played = [assert_case_replays(case) for name in node_tests.operators() for case in node_tests.cases(name)]
    assert sum(played) > 0.95 * len(played)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_real_models(tmp_path, name):
    model, feeds = real(name, tmp_path)
    feeds = dict(np.load(feeds))
    assert_replays(model, feeds, {name: np.roll(x, 1) for name, x in feeds.items()})


def test_an_error_in_a_played_run_names_its_node():
    model = parse("g (float[3] x, int64[1] i) => (float[1] y) { a = Add(x, x)  b = Gather(a, i)  y = Mul(b, b) }")
    x = np.float32([1, 2, 3])
    interpreter = warmed(model, [x, np.array([0])])
    with pytest.raises(InvalidNode, match="Gather node 'b'"):
        interpreter.run([x, np.array([3])])
    assert interpreter.run([x, np.array([2])])["y"].tolist() == [36]


def test_a_lowered_limit_holds_for_a_run_that_was_recorded(monkeypatch):
    model, x = parse("g (float[99,1] x, float[99] z) => (float[99,99] y) { y = Add(x, z) }"), np.ones(99, np.float32)
    interpreter = warmed(model, [x[:, None], x])
    monkeypatch.setenv("REFINTERP_MAX_ELEMENTS", "2000")
    with pytest.raises(LimitExceeded, match="Add node 'y'"):
        interpreter.run([x[:, None], x])


def test_shapes_that_depend_on_values():
    model = parse("g (float[3] x) => (int64 n) { i = NonZero(x)  n = Size(i) }")
    interpreter = warmed(model, np.float32([1, 0, 0]))
    counts = [interpreter.run(np.float32(x))["n"] for x in ([0, 2, 0], [1, 1, 0], [0, 0, 0], [0, 0, 1])]
    assert counts == [1, 2, 0, 1]


def test_many_shapes_in_turn():
    interpreter = refinterp.Interpreter(parse("g (double[n] x) => (double y) { y = ReduceMean<keepdims=0>(x) }"))
    for count in [*range(1, 4)] * 4 + [*range(1, 20)] * 3:
        assert interpreter.run(np.arange(count, dtype=float))["y"] == (count - 1) / 2


def test_branches_random_numbers_and_sequences():
    model = parse("""g (float[4] x, bool c) => (float[4] y, float[4] r, seq(float[4]) s) {
        unused = RandomUniform<shape=[2]>()  r = RandomNormal<shape=[4]>()  a = Add(x, r)  s = SequenceConstruct(a, x)
        y = If(c) <then_branch = t () => (float[4] p) { p = Neg(a) }, else_branch = e () => (float[4] q) { q = Exp(a) }>
    }""")
    x = normal(4, dtype=np.float32)
    assert_replays(model, {"x": x, "c": np.array(True)}, {"x": -x, "c": np.array(False)})


def test_a_feed_that_replaces_a_weight():
    model = parse("g (double[2] x, double[2] w) => (double[2] y) { y = Mul(x, w) }", w=[2.0, 3.0])
    interpreter, x = warmed(model, {"x": np.ones(2)}), np.ones(2)
    for i in range(4):
        assert interpreter.run({"x": x, "w": x * i})["y"].tolist() == [i, i]
    assert interpreter.run({"x": x})["y"].tolist() == [2, 3]


def test_results_belong_to_the_caller_and_feeds_are_left_alone():
    model = parse(
        "g (double[70,70] x) => (double[70,70] y, double[2] k) { k = Add(w, w) a = Relu(x) y = Add(a, a) }",
        w=[1.0, 2.0],
    )
    interpreter, x = refinterp.Interpreter(model), np.ones((70, 70))
    for _ in range(4):
        y, k = interpreter.run(x).values()
        assert (set(y.flat), k.tolist(), set(x.flat)) == ({2}, [2, 4], {1})
        y[...], k[...] = 0, 0


def test_a_tape_keeps_no_widened_copy_of_a_large_weight(monkeypatch):
    tapes, start = [], replay.Playback.__init__
    monkeypatch.setattr(replay.Playback, "__init__", lambda *more: tapes.append(more[1]) or start(*more))
    x = normal(300, 300, dtype=np.float32)
    graph = "g (float[300,300] x) => (float[300,300] y) { v = DequantizeLinear(q, s)  a = Add(x, w)  y = MatMul(a, v) }"
    assert_replays(parse(graph, w=x, q=x.astype(np.int8), s=np.float32(0.5)), {"x": x}, {"x": -x})
    assert {constant.dtype.name for constant in tapes[0].constants.values() if constant.size > 1} == {"float32", "int8"}


def test_a_large_block_is_lent_again_only_once_no_view_of_it_is_left():
    shape = (memory.MAPPED // 8 + 1,)
    with memory.reusing_blocks():
        view = memory.aligned_empty(shape)[5:].reshape(1, -1)
        block = view.base.base.obj
        other = memory.aligned_empty(shape)
        assert not np.may_share_memory(other, block)
        del view
        assert np.may_share_memory(memory.aligned_empty(shape), block)
    assert not np.may_share_memory(memory.aligned_empty(shape), block)


def test_callers_on_several_threads():
    made = RandomChain(3)
    feeds, interpreter = [made.other_feeds() for _ in range(12)], refinterp.Interpreter(made.model)
    with ThreadPoolExecutor(4) as pool:
        for given, got in zip(feeds, pool.map(interpreter.run, feeds), strict=True):
            assert_same_outputs(got, refinterp.Interpreter(made.model).run(given))
