"""A generated cache agrees with its masks, positions and counts, and so does the step after it."""

import numpy as np
import onnxruntime
import pytest

from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.tensors.feeds import resolve_feeds
from refinterp.tensors.generation.decoder import Decoder, Stage
from refinterp.tensors.generation.step import step_after
from refinterp.tensors.generation.survey import Survey
from refinterp.tensors.generation.variations import Resize, Variations
from tests import decoders
from tests.models import normal, parse

EVERY_DECODER = pytest.mark.parametrize("build", [*decoders.STANDARD, *decoders.VENDOR])


def generated(proto, given=None, **options):
    return resolve_feeds(load_model(proto), given, **options)[1].values


def run(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    outputs = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    assert np.isfinite(outputs[0]).all()
    return dict(zip((info.name for info in proto.graph.output), outputs, strict=True))


def decoder_of(proto, feeds):
    return Decoder(Survey(load_model(proto)).with_shapes({name: x.shape for name, x in feeds.items()}))


def stepped(proto, feeds):
    return step_after(decoder_of(proto, feeds), feeds, run(proto, feeds).get)


@EVERY_DECODER
@pytest.mark.parametrize("stage", Stage)
def test_onnxruntime_takes_each_stage_and_the_step_after_it(build, stage):
    feeds = generated(build(), stage=stage)
    first, step = run(build(), feeds)["y"], run(build(), stepped(build(), feeds))["y"]
    assert step.shape[-2] == 1
    assert (first.shape[-2] == 1) == (stage is Stage.STEP or (build, stage) == (decoders.merged, Stage.CHUNK))


@EVERY_DECODER
def test_onnxruntime_takes_the_other_sizes_of_a_second_look(build):
    feeds = generated(build(), stage=Stage.PROMPT)
    variations = Variations(load_model(build()), feeds, feeds.keys())
    before, after = run(build(), feeds)["y"], run(build(), variations.apply(variations.ordinary(()), 1))["y"]
    assert len(after) == 3 and after.shape[-2] == before.shape[-2] + 3


@pytest.mark.parametrize(
    ("stage", "held", "new"), [(Stage.PROMPT, 0, 16), (Stage.CHUNK, 4, 16), (Stage.STEP, 4, 1)], ids=str
)
def test_the_lengths_agree_with_the_cache(stage, held, new):
    plain, grouped = generated(decoders.concatenating(), stage=stage), generated(decoders.group_query(), stage=stage)
    assert plain["a"].shape == plain["b"].shape == (1, 2, held, 16)
    assert plain["attention_mask"].tolist() == [[1] * (held + new)]
    assert plain["position_ids"].tolist() == grouped["at"].tolist() == [list(range(held, held + new))]
    assert (grouped["last"].tolist(), grouped["total"].tolist()) == ([held + new - 1], held + new)
    assert generated(decoders.projecting(), stage=stage)["ends"].tolist() == [held + new]


def test_what_is_generated_follows_a_given_cache_and_a_chosen_shape():
    cache = normal(1, 1, 7, 16)
    chosen = {"q": (1, 2, 32), "k": (1, 2, 16), "v": (1, 2, 16)}
    feeds = generated(decoders.group_query(), shapes=chosen | {"a": cache.shape})
    assert (feeds["b"].shape, feeds["last"].tolist(), feeds["at"].tolist()) == (cache.shape, [8], [[7, 8]])
    feeds = generated(decoders.genai(), shapes={"attention_mask": (1, 9), "input_ids": (1, 2)})
    assert feeds["a"].shape == cache.shape


def test_a_batch_of_prompts_gets_an_empty_cache_where_group_query_attention_needs_one():
    feeds = generated(decoders.genai(), shapes={"input_ids": (2, 5)}, stage=Stage.CHUNK)
    assert feeds["a"].shape == (2, 1, 0, 16)
    assert run(decoders.genai(), feeds)["y"].shape == (2, 5, 32)


def test_no_variation_puts_a_batch_of_chunks_after_a_filled_cache():
    feeds = generated(decoders.genai(), stage=Stage.CHUNK)
    variations = Variations(load_model(decoders.genai()), feeds, feeds.keys())
    [batch] = [c for c in variations.ordinary(()) if isinstance(c, Resize) and c.axis.name == "batch_size"]
    with pytest.raises(BadInput, match="only in a batch of one"):
        variations.apply([batch], 0)


@pytest.mark.parametrize("build", [decoders.concatenating, decoders.merged, decoders.stacked, decoders.genai])
def test_a_step_gives_what_a_prompt_with_one_more_token_gives(build):
    feeds = generated(build(), stage=Stage.PROMPT)
    step = stepped(build(), feeds)
    longer = generated(build(), shapes={"input_ids": (1, 17)}, stage=Stage.PROMPT)
    longer["input_ids"] = np.concatenate([feeds["input_ids"], step["input_ids"]], 1)
    np.testing.assert_allclose(run(build(), step)["y"], run(build(), longer)["y"][..., -1:, :], atol=1e-4)


def test_a_step_in_a_buffer_counts_on():
    step = stepped(decoders.scattering(), generated(decoders.scattering(), shapes={"k": (1, 2, 5, 8)}))
    assert (step["at"].tolist(), step["filled"].tolist(), step["a"].shape) == ([5], [6], (1, 2, 24, 8))
    step = stepped(decoders.buffered(), generated(decoders.buffered(), shapes={"q": (1, 5, 32)}))
    assert (step["last"].tolist(), step["total"].tolist(), step["at"].tolist()) == ([5], 6, [[5]])


def test_a_step_keeps_the_padding_of_its_prompt():
    feeds = decoders.prompt(4) | {"attention_mask": np.int64([[0, 0, 1, 1]]), "position_ids": np.int64([[1, 1, 0, 1]])}
    step = stepped(decoders.concatenating(), feeds)
    assert (step["attention_mask"].tolist(), step["position_ids"].tolist()) == ([[0, 0, 1, 1, 1]], [[2]])


def test_a_concatenation_that_no_attention_reads_is_no_cache():
    model = parse(
        """g (float[1, 4, n] history, float[1, 4, m] x) => (float[1, 4, k] both, float[1, 4, k] y) {
        both = Concat <axis = 2> (history, x)  y = MatMul (w, both) }""",
        w=normal(4, 4),
    )
    assert decoder_of(model, generated(model, stage=Stage.PROMPT)).caches == []
