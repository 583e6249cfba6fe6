"""Export a PyTorch model to one file. fetch_models.py runs this in an environment that has PyTorch.

python scripts/export_model.py NAME OUT [onnx|legacy|pt2]
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
import transformers

BATCH = torch.export.Dim("batch")
SEQUENCE = torch.export.Dim("sequence", max=1024)


class ImageClassifier(torch.nn.Module):
    output = "logits"

    def __init__(self, repository: str) -> None:
        super().__init__()
        self.net = transformers.AutoModelForImageClassification.from_pretrained(repository)
        self.example = {"pixel_values": torch.zeros(2, 3, 224, 224)}
        self.axes = {0: BATCH}

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.net(pixel_values).logits


class DistilGPT2(torch.nn.Module):
    output = "logits"

    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        self.example = {name: torch.ones(2, 16, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
        self.axes = {0: BATCH, 1: SEQUENCE}

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.net(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


class T5Encoder(torch.nn.Module):
    output = "last_hidden_state"

    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small", attn_implementation="eager")
        self.example = {name: torch.ones(2, 16, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
        self.axes = {0: BATCH, 1: SEQUENCE}

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.net(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class MiniLM(torch.nn.Module):
    output = "last_hidden_state"

    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        self.example = {name: torch.ones(2, 16, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
        self.example["attention_mask"][0, -3:] = 0  # a trace of a full mask may leave the masking out
        self.axes = {0: BATCH, 1: torch.export.Dim("sequence", max=512)}

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.net(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class WhisperEncoder(torch.nn.Module):
    output = "last_hidden_state"

    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
        self.example = {"input_features": torch.zeros(1, 80, 3000)}
        self.axes: dict[int, object] = {}

    def forward(self, input_features: torch.Tensor) -> torch.Tensor:
        return self.net(input_features).last_hidden_state


class WhisperDecoder(torch.nn.Module):
    output = "last_hidden_state"

    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").decoder
        self.example = {"input_ids": torch.ones(2, 8, dtype=torch.int64), "encoded": torch.zeros(2, 1500, 384)}
        self.axes = {0: BATCH}

    def forward(self, input_ids: torch.Tensor, encoded: torch.Tensor) -> torch.Tensor:
        mask = torch.ones_like(input_ids)  # without one, it calls torch.diff, which the older exporter lacks
        return self.net(input_ids, mask, encoder_hidden_states=encoded, use_cache=False).last_hidden_state


MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "resnet50": partial(ImageClassifier, "microsoft/resnet-50"),
    "vit": partial(ImageClassifier, "google/vit-base-patch16-224"),
    "distilgpt2": DistilGPT2,
    "t5-encoder": T5Encoder,
    "minilm": MiniLM,
    "whisper-encoder": WhisperEncoder,
    "whisper-decoder": WhisperDecoder,
}


def export(name: str, path: str, form: str = "onnx") -> None:
    model = MODELS[name]().eval()
    inputs, shapes = tuple(model.example.values()), dict.fromkeys(model.example, model.axes)
    names = {"input_names": list(model.example), "output_names": [model.output]}
    if form == "pt2":
        torch.export.save(torch.export.export(model, inputs, dynamic_shapes=shapes), path)
    elif form == "legacy":
        axes = {each: {axis: size.__name__ for axis, size in model.axes.items()} for each in model.example}
        torch.onnx.export(model, inputs, path, **names, dynamic_axes=axes, dynamo=False)
    else:
        torch.onnx.export(model, inputs, path, **names, dynamic_shapes=shapes, external_data=False, verbose=False)


if __name__ == "__main__":
    export(*sys.argv[1:])
