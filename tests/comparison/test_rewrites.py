"""Each rewrite that only changes the rounding passes, and fails with a small fault planted in it."""

import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests.comparison.pairs import compared, groups, node_named, scale_weight, scrambled, set_attribute, swap_operands
from tests.models import normal, parse

F32 = np.float32


def conv_and_norm(*, folded, epsilon=1e-3, variance_is_off=1.0):
    w, scale, shift, mean = normal(8, 3, 3, 3), normal(8, seed=1), normal(8, seed=2), normal(8, seed=3)
    variance, last = normal(8, seed=4) ** 2 + F32(0.1), normal(4, 8, 1, 1)
    head, tail = "g (float[2,3,10,10] x) => (float[2,4,8,8] y) {", "r = Relu(n) y = Conv(r, last) }"
    if not folded:
        body = "c = Conv(x, w) n = BatchNormalization<epsilon=0.001>(c, scale, shift, mean, variance)"
        return parse(f"{head} {body} {tail}", w=w, scale=scale, shift=shift, mean=mean, variance=variance, last=last)
    factor = scale / np.sqrt(variance * F32(variance_is_off) + F32(epsilon))
    return parse(
        f"{head} n = Conv(x, w, b) {tail}", w=w * factor[:, None, None, None], b=shift - mean * factor, last=last
    )


def test_a_folded_batch_norm_passes():
    assert compared(conv_and_norm(folded=False), conv_and_norm(folded=True)).verdict == "pass"


@pytest.mark.parametrize("fault", [{"epsilon": 1e-5}, {"epsilon": 0.9e-3}, {"variance_is_off": 1.0001}])
def test_a_batch_norm_that_was_folded_a_little_wrongly_fails(fault):
    result = compared(conv_and_norm(folded=False), conv_and_norm(folded=True, **fault))
    assert groups(result) == [["n"]]
    assert [place.name for place in result.findings[0].source] == ["c", "n"]


def test_an_unfolded_batch_norm_passes_against_the_folded_one():
    assert compared(conv_and_norm(folded=True), conv_and_norm(folded=False)).verdict == "pass"


def with_body(body, opset=20, **weights):
    """Between two products, so that the body's tensors are inner ones."""
    text = f"g (float[4,32] x) => (float[4,8] y) {{ a = MatMul(x, first) {body} y = MatMul(z, last) }}"
    return parse(text, opset, first=normal(32, 32) / 4, last=normal(32, 8), **weights)


def numbers(**values):
    return {name: F32(value) for name, value in values.items()}


def layer_norm(epsilon):
    body = """m = ReduceMean(a, axis) d = Sub(a, m) s = Mul(d, d) v = ReduceMean(s, axis) e = Add(v, epsilon)
        r = Sqrt(e) q = Div(d, r) z = Mul(q, gain)"""
    return with_body(body, axis=np.array([-1]), gain=normal(32), **numbers(epsilon=epsilon))


def gelu(root):
    body = "d = Div(a, root) e = Erf(d) p = Add(e, one) h = Mul(a, half) z = Mul(h, p)"
    return with_body(body, **numbers(root=root, one=1, half=0.5))


def folded_scale(off):
    return with_body("z = MatMul(a, w)", w=normal(32, 32, seed=1) * F32(0.3 * off))


def transposed(perm):
    body = f"r = Reshape(a, shape) t = Transpose<perm={perm}>(r) s = Softmax<axis=1>(t) u = Transpose<perm={perm}>(s)"
    return with_body(f"{body} z = Reshape(u, back)", shape=np.array([4, 4, 8]), back=np.array([4, 32]))


def sums(order, off=1.0):
    return with_body("b = Tanh(a) c = Mul(a, k) p = Add({}, {}) z = Add(p, {})".format(*order), k=F32(off / 3))


REWRITES = {
    "decomposed layer norm": (
        with_body("z = LayerNormalization<epsilon=0.001>(a, gain)", gain=normal(32)),
        layer_norm(1e-3),
        layer_norm(0.9e-3),
    ),
    "decomposed gelu": (with_body("z = Gelu(a)"), gelu(2**0.5), gelu(1.414)),
    "fused gelu": (gelu(2**0.5), with_body("z = Gelu(a)"), with_body('z = Gelu<approximate="tanh">(a)')),
    "scale folded into a weight": (
        with_body("p = MatMul(a, w) z = Mul(p, k)", w=normal(32, 32, seed=1), k=F32(0.3)),
        folded_scale(1),
        folded_scale(1.00002),
    ),
    "product with the reciprocal": (
        with_body("z = Div(a, k)", k=F32(3)),
        with_body("z = Mul(a, k)", k=F32(1 / 3)),
        with_body("z = Mul(a, k)", k=F32(0.33333)),
    ),
    "another layout": (
        with_body(
            "r = Reshape(a, shape) s = Softmax(r) z = Reshape(s, back)",
            shape=np.array([4, 4, 8]),
            back=np.array([4, 32]),
        ),
        transposed([0, 2, 1]),
        transposed([1, 0, 2]),
    ),
    "reordered sum": (sums("abc"), sums("cba"), sums("cba", 1.00005)),
    "cast to double and back": (
        with_body("z = Identity(a)"),
        with_body("d = Cast<to=11>(a) z = Cast<to=1>(d)"),
        with_body("d = Cast<to=6>(a) z = Cast<to=1>(d)"),
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_an_honest_rewrite_passes(name):
    original, honest, _ = REWRITES[name]
    result = compared(original, scrambled(honest)[0])
    assert (result.verdict, result.cautions) == ("pass", ())


@pytest.mark.parametrize("name", REWRITES)
def test_a_fault_in_the_rewrite_is_named_and_the_products_around_it_are_not(name):
    original, _, faulty = REWRITES[name]
    [group] = groups(compared(original, faulty))
    assert not {"a", "y"} & set(group)


@pytest.mark.parametrize(("steps", "verdict"), [(1, "pass"), (8, "fail")])
def test_a_constant_may_be_off_by_one_rounding_and_no_more(steps, verdict):
    original, converted = (with_body("z = Mul(a, k)", k=F32(1.01) + F32(n * 2**-23)) for n in (0, steps))
    assert compared(original, converted).verdict == verdict


def blocks(count=4):
    """Residual blocks of attention and a feed-forward layer. Every block has tensors of the same shapes."""
    text, weights = "", {"k": F32(0.25)}
    for n in range(count):
        text += """
            n# = LayerNormalization(x#, gain#) q# = MatMul(n#, wq#) key# = MatMul(n#, wk#) v# = MatMul(n#, wv#)
            t# = Transpose(key#) s# = MatMul(q#, t#) scaled# = Mul(s#, k) p# = Softmax<axis=1>(scaled#)
            o# = MatMul(p#, v#) r# = Sub(x#, o#) f# = MatMul(r#, wf#) g# = LeakyRelu<alpha=0.1>(f#)
        """.replace("#", str(n))
        text += f"x{n + 1} = Add(r{n}, g{n})"
        weights |= {f"w{each}{n}": normal(16, 16, seed=4 * n + at) / 4 for at, each in enumerate("qkvf")}
        weights[f"gain{n}"] = normal(16, seed=n)
    return parse(f"g (float[16,16] x0) => (float[16,16] x{count}) {{ {text} }}", **weights)


@pytest.mark.parametrize("seed", range(3))
def test_three_faults_are_each_named_whatever_the_tensors_are_called(seed):
    altered = blocks()
    set_attribute(node_named(altered, "p0"), "axis", 0)
    scale_weight(altered, "wv1", 1.001)
    swap_operands(node_named(altered, "r3"))
    altered, names = scrambled(altered, seed)
    result = compared(blocks(), altered)
    found = {finding.nodes: [place.name for place in finding.source] for finding in result.findings}
    assert found == {(names[name],): [name] for name in ("p0", "v1", "r3")}


def test_two_faults_in_branches_that_join_at_once_are_both_named():
    altered = blocks()
    scale_weight(altered, "wq2", 1.001)
    scale_weight(altered, "wk2", 1.001)
    assert groups(compared(blocks(), altered)) == [["key2", "t2"], ["q2"]]


def test_a_fault_is_explained_and_its_impact_measured():
    altered = blocks()
    set_attribute(node_named(altered, "p1"), "axis", 0)
    [finding] = compared(blocks(), altered).findings
    assert "axis=" in finding.explanation
    assert "x4" in finding.impact


def halved(model):
    return convert_float_to_float16(model, keep_io_types=True)


def test_a_model_in_float16_passes_with_a_caution():
    result = compared(blocks(), halved(blocks()))
    assert result.verdict == "pass"
    assert "imprecise" in {caution.kind for caution in result.cautions}


def test_a_weight_that_is_two_percent_off_shows_in_float16():
    altered = blocks()
    scale_weight(altered, "wf2", 1.02)
    assert groups(compared(blocks(), halved(altered))) == [["f2"]]


def test_a_weight_that_went_through_float16_in_a_float32_model_is_a_fault():
    weight = normal(32, 32, seed=1)
    original, converted = (with_body("z = MatMul(a, w)", w=w) for w in (weight, weight.astype("f2").astype("f4")))
    assert groups(compared(original, converted)) == [["z"]]
    stored = with_body("wide = Cast<to=1>(w) z = MatMul(a, wide)", w=weight.astype("f2"))
    assert groups(compared(original, stored)) == [["wide", "z"]]


def test_a_round_trip_through_float16_is_a_caution_unless_the_original_has_it():
    plain, lossy = with_body("z = Tanh(a)"), with_body("h = Cast<to=10>(a) f = Cast<to=1>(h) z = Tanh(f)")
    assert [(caution.kind, caution.nodes) for caution in compared(plain, lossy).cautions] == [("imprecise", ("h",))]
    assert compared(lossy, lossy).cautions == ()


def test_a_fault_that_a_label_hides_is_found():
    text = "g (float[4,32] x) => (int64[4,1] y) { a = MatMul(x, w) t = Tanh(a) y = ArgMax<axis=1>(t) }"
    original, converted = (parse(text, w=normal(32, 8) * F32(scale)) for scale in (0.1, 0.1001))
    assert groups(compared(original, converted)) == [["a"]]


def test_elements_that_the_spec_leaves_open_must_be_what_the_original_gives():
    """Repeated indices make a plain scatter's result open. The original adds them up."""
    text = 'g (float[6] x) => (float[3] y) {{ y = ScatterElements<reduction="{}">(zeros, indices, x) }}'
    weights = {"zeros": np.zeros(3, F32), "indices": np.array([0, 0, 1, 1, 2, 2])}
    assert groups(compared(*(parse(text.format(kind), **weights) for kind in ("add", "none")))) == [["y"]]


@pytest.mark.parametrize(("diagonal", "verdict"), [(0, "pass"), (-1, "fail")])
def test_a_finite_mask_stands_for_an_infinite_one_until_it_covers_a_whole_row(diagonal, verdict):
    text = """g (float[8,8] x, bool[8,8] visible) => (float[8,8] y) {
        s = MatMul(x, w) mask = Where(visible, zero, hidden) a = Add(s, mask) p = Softmax(a)
        is_nan = IsNaN(p) safe = Where(is_nan, zero, p) y = MatMul(safe, x) }"""
    models = (parse(text, w=normal(8, 8), zero=F32(0), hidden=F32(x)) for x in (-np.inf, np.finfo(F32).min))
    result = compared(*models, {"x": normal(8, 8, seed=1), "visible": np.tri(8, k=diagonal, dtype=bool)})
    assert result.verdict == verdict
    assert all("mask" in group for group in groups(result))


def test_a_huge_mask_over_most_of_a_tensor_hides_no_fault_in_the_rest():
    mask = np.where(np.arange(32) < 3, 0, np.finfo(F32).min).astype(F32)
    models = (with_body("s = Mul(a, k) m = Add(s, mask) z = Softmax(m)", mask=mask, k=F32(k)) for k in (0.25, 0.2501))
    assert groups(compared(*models)) == [["s"]]


@pytest.mark.parametrize(("base", "verdict"), [(10_000, "pass"), (10_001, "fail")])
def test_a_table_that_was_folded_in_float32_may_have_the_rounding_of_its_steps(base, verdict):
    def angles(base):
        return np.arange(512, dtype=F32)[:, None], (base ** -np.linspace(0, 1, 8)).astype(F32)

    head, (positions, rates) = "g (float[512,8] x) => (float[512,8] y)", angles(10_000)
    original = parse(
        f"{head} {{ a = Mul(positions, rates) c = Cos(a) y = Mul(x, c) }}", positions=positions, rates=rates
    )
    folded = parse(f"{head} {{ y = Mul(x, c) }}", c=np.cos(np.multiply(*angles(base))))
    assert compared(original, folded).verdict == verdict


@pytest.mark.parametrize(("alpha", "verdict"), [(1 / 6, "pass"), (0.16667, "fail")])
def test_the_original_is_allowed_its_own_rounding_where_terms_cancel(alpha, verdict):
    head = "g (float[4096] x) => (float[4096] y)"
    original = parse(f"{head} {{ y = HardSigmoid<alpha={alpha}>(x) }}")
    body = "a = Add(x, three) c = Clip(a, zero, six) y = Div(c, six)"
    converted = parse(f"{head} {{ {body} }}", **numbers(three=3, zero=0, six=6))
    assert compared(original, converted, normal(4096) * 3).verdict == verdict


@pytest.mark.parametrize(("start", "verdict"), [(0, "pass"), (2**30, "fail")])
def test_whole_numbers_may_go_through_floats_only_if_they_stay_exact(start, verdict):
    head = "g (int64[64] x) => (int64[64] y)"
    original = parse(f"{head} {{ y = Add(x, k) }}", k=np.array(3))
    converted = parse(f"{head} {{ f = Cast<to=1>(x) s = Add(f, k) y = Cast<to=7>(s) }}", k=F32(3))
    assert compared(original, converted, np.arange(64) + start).verdict == verdict


def test_a_formula_that_overflows_only_in_its_own_type_is_a_caution():
    original, converted = with_body("z = Softplus(a)"), with_body("e = Exp(a) p = Add(e, k) z = Log(p)", k=F32(1))
    assert compared(original, converted, normal(4, 32)).cautions == ()
    [caution] = compared(original, converted, normal(4, 32) * 60).cautions
    assert (caution.kind, caution.nodes) == ("sensitive", ("z",))
    assert "finite" in caution.message


@pytest.mark.parametrize(("scale", "verdict"), [(1.0, "pass"), (1.1, "incomplete"), (50.0, "fail")])
def test_other_random_values_are_no_pass(scale, verdict):
    models = (with_body(f"r = RandomNormalLike<scale={each}>(a) z = Add(a, r)") for each in (1.0, scale))
    assert compared(*models).verdict == verdict


@pytest.mark.parametrize(("element", "dtype", "lost"), [("float", "f4", 0.001), ("float16", "f2", 0.1)])
def test_the_room_of_an_open_element_hides_no_small_update_that_was_lost(element, dtype, lost):
    text = 'g ({0}[6] x) => ({0}[3] y) {{ y = ScatterElements<reduction="{1}">(zeros, indices, x) }}'
    weights = {"zeros": np.zeros(3, dtype), "indices": np.array([0, 0, 1, 1, 2, 2])}
    models = (parse(text.format(element, kind), **weights) for kind in ("add", "none"))
    [finding] = compared(*models, np.array([lost, 1] * 3, dtype)).findings
    assert (finding.kind, finding.mismatch.worst.got) == ("conversion", 1)
