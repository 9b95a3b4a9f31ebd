"""Turns any image into an upright, opaque PNG or JPEG of a size that every provider takes."""

import math
from dataclasses import dataclass
from importlib import import_module
from io import BytesIO

from PIL import Image, ImageOps, ImageStat

from ..formats import HEIC, Unreadable

MAX_PIXELS = 1_150_000
MAX_EDGE = 1568
MAX_SOURCE_PIXELS = 80_000_000
_MAX_PNG = 600_000  # bytes; a larger one is a photograph, which JPEG suits
# Pillow knows many more, and starts Ghostscript for one of them.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_TOO_LARGE = f"It has over {MAX_SOURCE_PIXELS // 10**6} million pixels. Scale it down."


@dataclass(frozen=True)
class Picture:
    content: bytes
    media_type: str
    pixels: int
    frames: int = 1
    """The number of frames or pages in the source, of which this is the first."""


def read_image(content: bytes, pixels: int = MAX_PIXELS) -> Picture:
    """Returns the image in at most `pixels`, and without its metadata, which may say where it was taken."""
    try:
        with Image.open(BytesIO(content), formats=_formats_for(content)) as image:
            if image.width * image.height > MAX_SOURCE_PIXELS:
                raise Unreadable(_TOO_LARGE)
            is_photo = image.format in ("JPEG", "MPO", "HEIF", "AVIF")
            frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # an MPO adds a preview
            image.draft(None, fitted(image.size, pixels))  # a JPEG decodes far faster at a smaller scale
            ImageOps.exif_transpose(image, in_place=True)
            small = _in_8_bits(image).resize(fitted(image.size, pixels), Image.Resampling.LANCZOS, None, 3)
            return encoded(_opaque(small), is_photo=is_photo, frames=frames)
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        raise Unreadable(_TOO_LARGE) from None
    except Exception:  # each of Pillow's decoders has errors of its own
        raise Unreadable("It is a damaged image. Save it again as PNG or JPEG.") from None


def scale_for(size: tuple[float, float], pixels: int) -> float:
    return min(MAX_EDGE / max(size), math.sqrt(pixels / (size[0] * size[1])))


def fitted(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    scale = min(1, scale_for(size, pixels))
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))


def encoded(image: Image.Image, *, is_photo: bool = False, frames: int = 1) -> Picture:
    image.info.clear()
    pixels = image.width * image.height
    if not is_photo:
        image.save(png := BytesIO(), "PNG")
        if png.tell() <= _MAX_PNG:
            return Picture(png.getvalue(), "image/png", pixels, frames)
    image.save(jpeg := BytesIO(), "JPEG", quality=85)
    return Picture(jpeg.getvalue(), "image/jpeg", pixels, frames)


def _formats_for(content: bytes) -> tuple[str, ...]:
    if not HEIC.match(content):
        return _FORMATS
    try:  # its decoder is under the LGPL, so installing it is left to the user
        import_module("pi_heif").register_heif_opener()
    except ImportError:
        raise Unreadable("It is a HEIC image. Save it as JPEG, or install the package pi-heif.") from None
    return ("HEIF", "AVIF")


def _in_8_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # a plain conversion clips at 255, which leaves a scan white
        image = image.convert("F")
        brightest = image.getextrema()[1]
        factor = 255 / brightest if isinstance(brightest, float) and brightest > 0 else 1
        image = image.point(lambda value: value * factor).convert("L")
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _opaque(image: Image.Image) -> Image.Image:
    """Puts the image on white, or on black if all of it is so light that it would vanish."""
    if image.mode != "RGBA":
        return image
    alpha = image.getchannel("A")
    darkest, _ = ImageStat.Stat(image.convert("L"), alpha.point([0] * 128 + [255] * 128)).extrema[0]
    ground = Image.new("RGB", image.size, "black" if darkest > 200 else "white")
    ground.paste(image, mask=alpha)
    return ground
