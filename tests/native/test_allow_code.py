"""Without --allow-code, only what is known to be harmless loads."""

import pytest

import refinterp
from converters.keras.safety import unlisted_in
from refinterp.targets.catalog import families
from refinterp.targets.native import family_of
from refinterp.targets.native.export import exporter_environment
from refinterp.targets.workers.worker import Worker


def model_of(**changes):
    layer = {"module": "keras.layers", "class_name": "Dense", "registered_name": None, "config": {"name": "a"}}
    return {"class_name": "Sequential", "config": {"name": "model", "layers": [layer | changes]}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"class_name": "Future"}, "the Future layer 'a'"),
        ({"class_name": "Lambda", "module": "keras.src.ops.numpy"}, "the Lambda layer 'a'"),
        ({"registered_name": "Lambda"}, "the Dense layer 'a', registered as 'Lambda'"),
        ({"module": "keras.utils"}, "the Dense layer 'a', from the module 'keras.utils'"),
        ({"config": {"cache": "words.txt"}}, "an object of type Dense with cache='words.txt'"),
        ({"config": {"caches": {"a": ["words.txt"]}}}, "an object of type Dense with caches='words.txt'"),
        ({"config": {"activation": "get"}}, "an object of type Dense with activation='get'"),
        ({"config": {"activation": {"class_name": "function", "config": "get_file"}}}, "the function 'get_file'"),
        ({"inbound_nodes": [{"args": [{"class_name": "__lambda__", "config": {}}]}]}, "an object of type __lambda__"),
        ({"compile_config": {"loss": {"class_name": "function", "config": "own"}}}, "the function 'own'"),
    ],
)
def test_whatever_a_keras_file_names_must_be_listed(changes, expected):
    assert list(unlisted_in(model_of())) == []
    assert list(unlisted_in(model_of(**changes))) == [expected]


@pytest.fixture(scope="module")
def exporter(folder):
    """TensorFlow starts slowly, so one worker inspects every file."""
    with Worker("exporter", exporter_environment(families()["keras"]), "keras.exporter:describe") as worker:
        yield worker


@pytest.fixture
def unlisted(awkward, exporter):
    def inspect(name):
        path = awkward(name)
        return exporter.call(f"{family_of(path).folder}.exporter:inspect", str(path), seconds=600)["unlisted"]

    return inspect


@pytest.mark.slow
@pytest.mark.parametrize("name", ["text.keras", "text_2.keras", "arithmetic.h5", "stateful", "version_1"])
def test_an_ordinary_model_holds_nothing_unlisted(unlisted, name):
    assert unlisted(name) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "item"),
    [
        ("wrapped_lambda.h5", "the Lambda layer 'inside'"),
        ("class_method.h5", "the ClassMethod layer"),
        ("instance_method.h5", "the InstanceMethod layer"),
        ("instance_property.h5", "the InstanceProperty layer"),
        ("vocabulary.h5", "the StringLookup layer 'lookup' with vocabulary='/"),
        ("vocabulary_file.h5", "the DenseFeatures layer 'features'"),
        ("sampler.h5", "with function='random.fixed_unigram_candidate_sampler'"),
        ("linked.h5", "a link to another file for the weight 'outside'"),
        ("npz.keras", "the member 'model.weights.npz'"),
        ("twofold.keras", "both a zip archive and an HDF5 file"),
        ("writes_file", "the operation WriteFile"),
        ("writes_checkpoint", "the operation SaveV2"),
        ("reads_checkpoint", "the operation RestoreV2"),
        *[
            (f"{name}.pb", f"the operation {name}")
            for name in ("PyFunc", "GenerateVocabRemapping", "DecodeProtoV2", "EncodeProto", "XlaCustomCall", "PrintV2")
        ],
    ],
)
def test_what_could_run_code_or_open_a_file_is_named(unlisted, name, item):
    assert item in unlisted(name)[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wrapped_lambda.h5", "twofold.keras"])
def test_a_refused_file_is_never_loaded(awkward, exporter, name):
    marker = awkward("marker")
    with pytest.raises(refinterp.BadInput, match=r"not known to be harmless.*pass --allow-code"):
        refinterp.check(awkward(name))
    assert not marker.exists()
    request = {"format": "Keras 2", "allow_code": True}
    exporter.call("keras.runner:prepare", str(awkward(name)), None, True, request, seconds=600)
    assert marker.exists()
    marker.unlink()
