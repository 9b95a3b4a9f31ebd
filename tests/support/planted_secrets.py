"""Secrets that a test plants, each with a label by which a search finds it."""

import base64
import re

# Neither a name nor a form gives these away, so each is found only by the path that it stands for.
LABEL = re.compile(r"PLANTED-([a-z-]*[a-z])")


def planted(path):
    return f"PLANTED-{path}-0"


def labels_in(content):
    text = content.decode("latin-1") if isinstance(content, bytes) else str(content)
    in_base64 = ["in-base-sixty-four"] if base64.b64encode(b"PLANTED-a").decode() in text else []
    return {*LABEL.findall(text), *in_base64}
