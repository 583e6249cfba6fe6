"""What the tensors of a native model are called in its ONNX form."""


def tensor_name(layer: str, number: int) -> str:
    """A layer gives several tensors when it has several outputs, or is shared."""
    return "{}#{}".format(layer, number) if number else layer
