"""ImageDecoder. Decoding is Pillow's."""

import io
from typing import TYPE_CHECKING

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.context import Context, Convention
from refinterp.oracle.registry import operator

if TYPE_CHECKING:
    from PIL.Image import Image

# Only the spec's formats: Pillow reads others by starting a program.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
_LOSSY = ("JPEG", "MPO", "JPEG2000", "WEBP")

EMPTY_IMAGE = Convention(
    "ImageDecoder",
    "which shape the empty result of a stream that can't be decoded has",
    "`[0, 0, channels]`.",
    decides_shape=True,
)
NO_ALPHA = Convention("ImageDecoder", "what becomes of an alpha channel", "It is dropped.")


def _open(stream: Tensor) -> "Image | None":
    from PIL import Image

    try:
        return Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InvalidNode(f"the image is too large: {error}") from error
    except (OSError, ValueError):
        return None


def _decoder_levels(step: Step) -> Bounds:
    """JPEG lets an inverse DCT be off by 1, which conversion to RGB can make 3. Rounding that, or grey, adds 1."""
    image = _open(step.inputs[0])
    if image is not None and image.format in _LOSSY:
        return Bound(4.0)
    rescaled = image is not None and image.mode.startswith("I")
    return Bound(1.0) if rescaled or step.attributes["pixel_format"] == "Grayscale" else ()


@operator("ImageDecoder", versions=(20,), allowance=Rule("exact, or a few levels if lossy", _decoder_levels))
def image_decoder(stream: Tensor, *, pixel_format: str, ctx: Context) -> Tensor:
    """A stream that can't be decoded gives an empty image."""
    if pixel_format not in ("RGB", "BGR", "Grayscale"):
        raise InvalidNode(f"pixel_format {pixel_format!r} is not defined")
    mode, channels = ("L", 1) if pixel_format == "Grayscale" else ("RGB", 3)
    empty = np.empty((0, 0, channels), np.uint8)
    if (image := _open(stream)) is None:
        ctx.relies_on(EMPTY_IMAGE)
        return empty
    require_size((*image.size, channels))
    try:
        if image.mode.startswith("I"):  # 16 bits deep, which Pillow would clip
            return np.repeat((np.asarray(image)[..., None] >> 8).astype(np.uint8), channels, 2)
        pixels = np.atleast_3d(np.asarray(image.convert(mode)))
        if image.has_transparency_data and (is_clear := np.asarray(image.convert("RGBA"))[..., 3:] < 255).any():
            ctx.relies_on(NO_ALPHA, plausible=lambda _: is_clear)
    except (OSError, ValueError, SyntaxError, EOFError):
        ctx.relies_on(EMPTY_IMAGE)
        return empty
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
