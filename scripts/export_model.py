"""Export a PyTorch model to one ONNX file. fetch_models.py runs this in an environment that has PyTorch.

python scripts/export_model.py resnet50|distilgpt2 OUT.onnx
"""

import sys

import torch
import transformers

BATCH = torch.export.Dim("batch")
SEQUENCE = torch.export.Dim("sequence", max=1024)


class ResNet50(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        self.example = {"pixel_values": torch.zeros(2, 3, 224, 224)}
        self.axes = {0: BATCH}

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.net(pixel_values).logits


class DistilGPT2(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        self.example = {name: torch.ones(2, 16, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
        self.axes = {0: BATCH, 1: SEQUENCE}

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.net(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


MODELS: dict[str, type[torch.nn.Module]] = {"resnet50": ResNet50, "distilgpt2": DistilGPT2}


def export(name: str, path: str) -> None:
    model = MODELS[name]().eval()
    torch.onnx.export(
        model,
        tuple(model.example.values()),
        path,
        input_names=list(model.example),
        output_names=["logits"],
        dynamic_shapes=dict.fromkeys(model.example, model.axes),
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
