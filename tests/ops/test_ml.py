"""ai.onnx.ml, on skl2onnx's exports against scikit-learn and onnxruntime, and on nodes that it never writes."""

from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import datasets, ensemble, impute, linear_model, pipeline, preprocessing, svm

import refinterp
from refinterp.errors import InvalidNode
from tests import models
from tests.ops.statuses import runtime_outputs, verdicts

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

ML = "ai.onnx.ml"
evaluate, single_node = (partial(function, domain=ML) for function in (models.evaluate, models.single_node))

TRAIN, CLASSES = datasets.make_classification(150, 6, n_informative=4, n_classes=4, random_state=0)
TRAIN = TRAIN.astype(np.float32)
X = models.normal(60, 6) * 2
LABELS = {"binary": np.array(["no", "yes"])[CLASSES % 2], "multiclass": CLASSES * 10}
CLASSIFIERS = {
    "logistic": linear_model.LogisticRegression,
    "rbf": partial(svm.SVC, probability=True, random_state=0),
    "poly": partial(svm.SVC, kernel="poly", coef0=1, probability=True, random_state=0),
    "forest": partial(ensemble.RandomForestClassifier, 7, max_depth=5, random_state=0),
    "boosting": partial(ensemble.GradientBoostingClassifier, n_estimators=5, random_state=0),
    "pipeline": lambda: pipeline.make_pipeline(
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        preprocessing.Normalizer(),
        linear_model.LogisticRegression(),
    ),
}
REGRESSORS = {
    "linear": linear_model.LinearRegression,
    "sigmoid": partial(svm.SVR, kernel="sigmoid", gamma=0.02),
    "linear kernel": partial(svm.SVR, kernel="linear"),
    "forest": partial(ensemble.RandomForestRegressor, 5, random_state=0),
    "boosting": partial(ensemble.GradientBoostingRegressor, n_estimators=5, random_state=0),
}


@cache
def exported(name, task):
    if task == "regression":
        estimator = REGRESSORS[name]().fit(TRAIN, TRAIN[:, 0] + CLASSES)
    else:
        estimator = CLASSIFIERS[name]().fit(TRAIN, LABELS[task])
    return estimator, to_onnx(estimator, X[:1])


def scaled(data):
    return [{key: 1.001 * p for key, p in row.items()} for row in data] if isinstance(data, list) else data * 1.001


# The tolerances against scikit-learn cover the export's rounding of its float64 coefficients to float32.
@pytest.mark.parametrize("task", LABELS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_matches_scikit_learn(name, task):
    estimator, model = exported(name, task)
    labels, maps = refinterp.Interpreter(model).run({"X": X}).values()
    assert_array_equal(labels, estimator.predict(X))
    assert_allclose([[row[c] for c in estimator.classes_] for row in maps], estimator.predict_proba(X), atol=2e-5)


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressor_matches_scikit_learn(name):
    estimator, model = exported(name, "regression")
    [y] = refinterp.Interpreter(model).run({"X": X}).values()
    assert_allclose(y.ravel(), estimator.predict(X), atol=2e-5)


@pytest.mark.parametrize(
    ("name", "task"),
    [(name, task) for name in CLASSIFIERS for task in LABELS] + [(r, "regression") for r in REGRESSORS],
)
def test_allowance_admits_onnxruntime_and_catches_a_scale_error(name, task):
    model = exported(name, task)[1]
    outputs, scores = runtime_outputs(model, {"X": X}), model.graph.output[-1].name
    assert verdicts(model, {"X": X}, outputs) == {"right"}
    assert verdicts(model, {"X": X}, {scores: scaled(outputs[scores])}) == {"wrong"}


def test_label_may_follow_a_near_tie_and_nothing_else():
    x = np.array([[1, 1 + 2**-23, 0], [1, 1.001, 0]], np.float32)
    coefficients, labels = np.eye(3).ravel().tolist(), ["a", "b", "c"]
    model, feeds = single_node("LinearClassifier", x, outputs=2, coefficients=coefficients, classlabels_strings=labels)
    results = [verdicts(model, feeds, {"y0": np.array(list(y), object)}) for y in ("bb", "ab", "cb", "ba")]
    assert results == [{"right"}, {"right"}, {"wrong"}, {"wrong"}]


STUMP = {
    "nodes_treeids": [4, 4, 4], "nodes_nodeids": [0, 1, 2], "nodes_modes": ["BRANCH_GT", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0], "nodes_values": [0.5, 0, 0],
    "nodes_truenodeids": [2, 0, 0], "nodes_falsenodeids": [1, 0, 0],
    "target_treeids": [4, 4, 4], "target_nodeids": [1, 2, 2], "target_ids": [0, 0, 1],
    "target_weights": [-2.0, 3.0, 5.0], "n_targets": 2,
}  # fmt: skip
ROWS = np.array([[9, 0.5], [0, 0.6], [0, np.nan]], np.float32)
SMALL = models.normal(5, 2)
WORDS = np.array(["b", "z", "a"], object)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("TreeEnsembleRegressor", [ROWS], STUMP | {"aggregate_function": "MAX", "base_values": [1.0, 2.0]}),
        ("TreeEnsembleRegressor", [ROWS], STUMP | {"nodes_missing_value_tracks_true": [1, 0, 0]}),
        ("TreeEnsembleRegressor", [ROWS], STUMP | {"post_transform": "SOFTMAX_ZERO"}),
        (
            "LinearClassifier",
            [SMALL],
            {"outputs": 2, "coefficients": [1.0, -2.0], "intercepts": [0.5], "classlabels_ints": [3, 4]},
        ),
        ("LinearRegressor", [SMALL], {"coefficients": [0.1, 0.2, 0.3, 0.4], "targets": 2}),
        (
            "SVMRegressor",
            [SMALL],
            {"coefficients": [1.0, -2.0], "rho": [0.1], "one_class": 1, "kernel_params": [0.0] * 3},
        ),
        ("Scaler", [np.array([[2**40 + 1, 3]])], {"offset": [2.0**40, 0.1], "scale": [0.3, 0.7]}),
        ("Normalizer", [np.array([[0, 0], [-3, 2]])], {"norm": "MAX"}),
        ("Imputer", [np.array([[1, -1], [-1, 2]])], {"replaced_value_int64": -1, "imputed_value_int64s": [7, 8]}),
        ("FeatureVectorizer", [SMALL, SMALL], {"inputdimensions": [3, 1]}),
        ("ArrayFeatureExtractor", [WORDS, [[2], [0]]], {}),
        ("CategoryMapper", [WORDS], {"cats_strings": ["a", "b"], "cats_int64s": [5, 6], "default_int64": -7}),
        ("CategoryMapper", [[6, 1]], {"cats_strings": ["a", "b"], "cats_int64s": [5, 6], "default_string": "?"}),
        ("LabelEncoder", [WORDS], {"classes_strings": ["a", "b"], "default_int64": -1}),
        (
            "LabelEncoder",
            [ROWS],
            {"domain_version": 4, "keys_floats": [np.nan, 0.6], "values_strings": ["gap", "high"]},
        ),
        ("OneHotEncoder", [ROWS[:2]], {"cats_int64s": [9, 0]}),
        ("ZipMap", [SMALL[0]], {"classlabels_strings": ["p", "q"]}),
    ],
)
def test_node_agrees_with_onnxruntime(op_type, inputs, options):
    assert verdicts(*single_node(op_type, *inputs, **options)) == {"right"}


def test_double_thresholds_are_not_rounded():
    stump = {name: value for name, value in STUMP.items() if name != "nodes_values"}
    thresholds = numpy_helper.from_array(np.array([0.1, 0, 0]))
    x = np.array([[0, 0.1], [0, 0.1 + 1e-12]])
    y = evaluate("TreeEnsembleRegressor", x, domain_version=3, nodes_values_as_tensor=thresholds, **stump)
    assert y.tolist() == [[-2, 0], [3, 5]]


def test_probit_is_the_normal_quantile():
    y = evaluate("LinearRegressor", np.array([[0.975], [0.5], [0.0]]), coefficients=[1.0], post_transform="PROBIT")
    assert_allclose(y.ravel(), [1.959963984540054, 0, -np.inf], rtol=1e-14)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"nodes_truenodeids": [7, 0, 0]},
            "doesn't have",
        ),
        ({"nodes_truenodeids": [2, 1, 1], "nodes_falsenodeids": [1, 2, 2], "nodes_modes": ["BRANCH_GT"] * 3}, "cycle"),
        ({"nodes_featureids": [-1, 0, 0]}, "negative"),
        ({"aggregate_function": "MEDIAN"}, "not defined"),
    ],
)
def test_broken_tree_is_an_error(change, message):
    with pytest.raises(InvalidNode, match=message):
        evaluate("TreeEnsembleRegressor", ROWS, **STUMP | change)


@pytest.mark.parametrize(
    ("op_type", "attributes", "expected"),
    [
        ("DictVectorizer", {"int64_vocabulary": [3, 2, 0]}, [[1.5, 0, 4]]),
        ("CastMap", {}, [[4, 1.5]]),
        ("CastMap", {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 5}, [[4, 0, 0, 1, 0]]),
    ],
)
def test_map_input(op_type, attributes, expected):
    model = models.make_model([models.node(op_type, "x", "y", domain=ML, **attributes)], {}, domains={ML: 1})
    map_type = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model.graph.input.append(helper.make_value_info("x", map_type))
    assert refinterp.Interpreter(model).run({"x": {3: 1.5, 0: 4.0}})["y"].tolist() == expected
