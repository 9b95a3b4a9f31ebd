"""Tells a file's format from its first bytes, since its name may be wrong."""

import re
from typing import Literal

Format = Literal["image", "pdf", "office"]

HEAD = 1024
"""The number of bytes that `format_of` needs."""
HEIC = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_IMAGE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|....ftypavi[fs]",
    re.DOTALL,
)
_OFFICE = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


class Unreadable(Exception):
    """A file cannot be read. The message is a sentence about "it", which names the cause and any fix."""


def format_of(head: bytes, media_type: str) -> Format | None:
    """Returns the format, or None for any other, such as text."""
    if _IMAGE.match(head) or HEIC.match(head):
        return "image"
    # Readers accept a PDF that has other bytes before its header, but a text may merely quote that header.
    if head.lstrip().startswith(b"%PDF-") or (media_type == "application/pdf" and b"%PDF-" in head):
        return "pdf"
    return "office" if head.startswith(_OFFICE) else None


def is_visual(media_type: str) -> bool:
    """Returns whether the type is that of a PDF or of an image. An SVG counts as text."""
    return media_type == "application/pdf" or (media_type.startswith("image/") and "svg" not in media_type)


def may_be_visual(media_type: str) -> bool:
    """Returns whether a file of this type is worth opening to look for an image or a PDF."""
    return is_visual(media_type) or media_type == "application/octet-stream"
