"""Finds a model's files, in a folder or on the Hugging Face hub, and checks them without loading them."""

# pyright: reportMissingImports=false
import contextlib
import json
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ....errors import DefinitionError, Unavailable

_MAX_DEFAULT_WINDOW = 32_768
"""The default is capped because a model may allow a far larger window than fits in memory."""
_FALLBACK_WINDOW = 4096
_LIBRARIES = ("torch", "transformers", "llguidance", "huggingface_hub")
_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
# Only data is fetched: never Python files, and never pickled weights, which can run code as they load.
_SMALL_FILES = ["config.json", "generation_config.json", "*token*.json", "chat_template.jinja"]
_WEIGHT_FILES = ["model*.safetensors", "model.safetensors.index.json"]

_windows: dict[str, int | None] = {}


def check(reference: str) -> None:
    """Raises `DefinitionError` for any problem that can be found without the network."""
    if missing := [name for name in _LIBRARIES if find_spec(name) is None]:
        raise DefinitionError(
            f"local:{reference} needs Triga's `local` extra, and {missing[0]} is not installed. "
            "In Triga's folder, run: pip install '.[local]'"
        )
    if folder := _local_folder(reference):
        _check_config(reference, folder)
        _check_weights(reference, folder)


def fetch(reference: str, *, offline: bool) -> Path:
    """Returns the folder that holds the whole model, downloading it only if it is not on this machine."""
    check(reference)
    if folder := _local_folder(reference):
        return folder
    if folder := _cached_folder(reference):
        with contextlib.suppress(DefinitionError):  # a download may have been cut off
            _check_config(reference, folder)
            _check_weights(reference, folder)
            return folder
    if offline:
        raise Unavailable(
            f"local:{reference} is not on this machine, and TRIGA_OFFLINE forbids a download. "
            "Start once without it, or name a folder that holds the model."
        )
    from huggingface_hub.constants import HF_HUB_CACHE

    print(f"Downloading {reference} from the Hugging Face hub to {HF_HUB_CACHE}.", file=sys.stderr)
    _check_config(reference, _download(reference, _SMALL_FILES))  # before the large download
    folder = _download(reference, _WEIGHT_FILES)
    _check_weights(reference, folder)
    return folder


def window_of(reference: str, wanted: int | None) -> int:
    """Returns the context window to use, which is only a guess until the model is downloaded."""
    folder = None if reference in _windows else _local_folder(reference) or _cached_folder(reference)
    if folder:
        config = _read_json(reference, folder / "config.json")
        stated = (config.get("text_config") or config).get("max_position_embeddings")
        _windows[reference] = stated if isinstance(stated, int) else None
    limit = _windows.get(reference)
    return min(wanted or _MAX_DEFAULT_WINDOW, limit) if limit else wanted or _FALLBACK_WINDOW


def _local_folder(reference: str) -> Path | None:
    """Returns the folder that `reference` names, or None for a hub ID. A folder wins if it could be both."""
    with contextlib.suppress(OSError, RuntimeError):  # a name too long for a path, or an unknown ~user
        path = Path(reference).expanduser()
        if path.is_dir():
            return path.absolute()
    is_id = _HUB_ID.fullmatch(reference) and not re.search(r"--|\.\.|[.-](/|$)|\.git$", reference)
    if not is_id or reference.endswith((".gguf", ".safetensors")):
        raise DefinitionError(
            f"{'local:' + reference!r:.200} names neither a folder nor a hub ID such as owner/model. "
            "Name the folder that holds the model's config.json."
        )
    return None


def _cached_folder(hub_id: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(hub_id, "config.json")
    return Path(config).parent if isinstance(config, str) else None


def _download(hub_id: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(hub_id, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        status = getattr(response, "status_code", None)
        if status in (401, 403, 404):
            raise DefinitionError(
                f"local:{hub_id} is no folder, and the hub has no such model for you (HTTP {status}). "
                "Check the name. For a gated or private model, set HF_TOKEN."
            ) from None
        raise Unavailable(
            f"local:{hub_id} could not be downloaded ({first_line(error.__cause__ or error)}). "
            "Check the network and the disk, or name a folder that holds the model."
        ) from None


def _check_config(reference: str, folder: Path) -> None:
    for name in ("config.json", "tokenizer.json"):
        if not (folder / name).is_file():
            raise DefinitionError(
                f"local:{reference} has no {name}. Name a model in the format of the transformers "
                'library. For a GGUF file, start llama.cpp and use "compat:".'
            )
    if _read_json(reference, folder / "config.json").get("quantization_config"):
        raise DefinitionError(
            f"local:{reference} is quantised, which takes kernels that Triga does not fetch. "
            'Choose the plain model, or serve this one with vLLM and use "compat:".'
        )
    settings = folder / "tokenizer_config.json"
    has_template = settings.is_file() and _read_json(reference, settings).get("chat_template")
    if not has_template and not (folder / "chat_template.jinja").is_file():
        raise DefinitionError(
            f"local:{reference} has no chat template, so it cannot follow a conversation. "
            "Choose an instruction-tuned model; many have Instruct in their name."
        )


def _check_weights(reference: str, folder: Path) -> None:
    index = folder / "model.safetensors.index.json"
    shards = _read_json(reference, index).get("weight_map") if index.is_file() else None
    names = set(map(str, shards.values())) if isinstance(shards, dict) else {"model.safetensors"}
    if missing := sorted(name for name in names if not (folder / name).is_file()):
        raise DefinitionError(
            f"local:{reference} lacks {missing[0]!r:.80}. Triga reads weights only as safetensors, "
            "since other formats can run code. Complete the folder, or choose another model."
        )


def _read_json(reference: str, path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        found = json.loads(path.read_bytes())
        if isinstance(found, dict):
            return found
    raise DefinitionError(f"local:{reference}: {path} cannot be read as a JSON object. Get the model again.")


def first_line(error: BaseException) -> str:
    """Returns the first line of an error's message, which some libraries follow with pages of advice."""
    line = str(error).strip().partition("\n")[0]
    return "".join(filter(str.isprintable, line))[:300].rstrip(". ") or type(error).__name__
