"""The embedder that `Memory()` comes with: all-MiniLM-L6-v2, on the CPU, through fastembed."""

import functools
import os
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...errors import DefinitionError, Unavailable
from ..models.local.weights import first_line
from ..settings import read_settings

NAME = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = "onnx/model.onnx"
_FILES = ("config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json", _WEIGHTS)

# One text at a time takes every core already, and a pool may have hundreds of calls under way.
_embed_lock = threading.Lock()


def check() -> None:
    if find_spec("fastembed") is None:
        raise DefinitionError(
            "Memory() needs Triga's `memory` extra. In Triga's folder, run: pip install '.[memory]'. "
            "Or pass a function of your own, as Memory(embedder=...)."
        )


def fetch(*, offline: bool) -> Path:
    """Returns the folder that holds the model, downloading it only if it is not on this machine."""
    from huggingface_hub import constants, snapshot_download, try_to_load_from_cache

    found = [try_to_load_from_cache(NAME, name) for name in _FILES]
    if all(isinstance(path, str) for path in found):
        return Path(str(found[0])).parent
    if offline:
        raise Unavailable(
            f"Memory's embedding model, {NAME}, is not on this machine, and TRIGA_OFFLINE forbids a "
            "download. Start once without it, or pass Memory(embedder=...)."
        )
    where = f"from the Hugging Face hub to {constants.HF_HUB_CACHE}"
    print(f"Downloading {NAME} (90 MB) for Memory, {where}.", file=sys.stderr)
    try:
        folder = Path(snapshot_download(NAME, allow_patterns=list(_FILES)))
        for name in _FILES:  # with no network, the hub's client settles for part of a model
            (folder / name).stat()
    except Exception as error:
        raise Unavailable(
            f"Memory's embedding model, {NAME}, could not be downloaded "
            f"({first_line(error.__cause__ or error)}). Check the network and the disk."
        ) from None
    return folder


def embed(texts: list[str]) -> list[Any]:
    with _embed_lock:
        return list(_model().embed(texts))


@functools.cache
def _model() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report to its makers
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    folder, alias = fetch(offline=read_settings().offline), f"triga/{NAME}"
    if all(known["model"] != alias for known in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(
            alias, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384, model_file=_WEIGHTS
        )
    return TextEmbedding(alias, cache_dir=str(folder), specific_model_path=str(folder), cuda=False)
