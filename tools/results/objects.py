"""Opens an object that is not JSON, by one level. Its `__dict__` is never read: it may hold credentials."""

import base64
import contextlib
import copy
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from dataclasses import fields, is_dataclass
from inspect import ismemberdescriptor
from typing import Any

from pydantic_core import to_jsonable_python

from ...secrecy.masking import without_secrets
from . import tables
from .forms import HIDDEN, MAX_RESULT, Fetched, TooLarge, Unknown, record

Opener = Callable[[Any], Any]

_ADDRESS = re.compile(r" at 0x[0-9a-f]{5,16}\b", re.IGNORECASE)
_POINTER = re.compile(r"\b0x[0-9a-f]{9,16}\b", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def unknown(value: Any) -> Unknown:
    kind = type(value)
    return Unknown(f"an object of type {kind.__module__}.{kind.__qualname__}".replace("builtins.", ""))


@functools.lru_cache(maxsize=1024)
def opener_of(kind: Any, is_for_model: bool) -> Opener:
    """Returns the function that turns an object of this class into something nearer to JSON."""
    for base in kind.__mro__:
        if opener := _BY_NAME.get(f"{str(base.__module__).partition('.')[0]}.{base.__name__}"):
            return opener
    if issubclass(kind, bytes | bytearray):
        return functools.partial(_bytes, is_for_model=is_for_model)
    if hasattr(kind, "_sa_class_manager"):
        return tables.sqlalchemy_instance
    if is_dataclass(kind) or hasattr(kind, "__attrs_attrs__"):
        return functools.partial(_declared_fields, is_for_model=is_for_model)
    if issubclass(kind, Mapping):
        return _mapping
    if is_for_model and issubclass(kind, Sequence) and hasattr(kind, "_fields"):
        return lambda row: record(row._fields, row)
    if is_for_model and issubclass(kind, tuple) and hasattr(kind, "n_fields"):
        return _struct
    return _by_methods(kind)


def _by_methods(kind: Any) -> Opener:
    has_text = kind.__str__ is not object.__str__
    if hasattr(kind, "__fspath__"):
        return os.fspath
    if hasattr(kind, "fetchone") and hasattr(kind, "description"):
        return tables.cursor
    if any(hasattr(kind, name) for name in tables.LISTERS):
        return tables.listed
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and not has_text:
        return tables.keyed_row
    if issubclass(kind, list | tuple):
        return list
    if issubclass(kind, Sequence | Set | MappingView | Iterator):
        return Items
    if hasattr(kind, "shape") or hasattr(kind, "collect"):  # its text is an excerpt or a plan
        return lambda value: Unknown(unknown(value).what, "Compute it, and return a list or a data frame")
    if has_text:
        return _own_text
    for name in ("to_dict", "as_dict", "_asdict"):
        if hasattr(kind, name):
            return lambda value, name=name: getattr(value, name)()
    return Items if issubclass(kind, Iterable) or hasattr(kind, "__aiter__") else _own_repr


class Items:
    """Values that are made as they are asked for, perhaps without end."""

    def __init__(self, source: Any) -> None:
        self.source = source


def _own_text(value: Any) -> Any:
    text = str(value)
    has_address = _ADDRESS.search(text) or _POINTER.search(text) or str(id(value)) in text
    return unknown(value) if has_address else text


def _own_repr(value: Any) -> Any:
    """By Python's convention, a repr in angle brackets describes an object and does not give its value."""
    text = _own_text(value)
    return unknown(value) if isinstance(text, str) and (text.startswith("<") or "..." in text) else text


def _declared_fields(value: Any, is_for_model: bool) -> dict[str, Any]:
    declared = fields(value) if is_dataclass(value) else value.__attrs_attrs__
    # attrs takes a function for `repr`, which is how its users mask a secret.
    return {
        field.name: getattr(value, field.name, None)
        if field.repr is True or not is_for_model
        else (field.repr(getattr(value, field.name)) if callable(field.repr) else HIDDEN)
        for field in declared
    }


def _mapping(value: Any) -> Any:
    pairs = list(value.multi_items() if hasattr(type(value), "multi_items") else value.items())
    plain = dict(pairs)
    return plain if len(plain) == len(pairs) else [{"key": key, "value": item} for key, item in pairs]


def _struct(value: Any) -> dict[str, Any]:
    """Opens a named tuple that is written in C, such as what `os.stat` returns."""
    return {
        name: getattr(value, name) for name, each in vars(type(value)).items() if ismemberdescriptor(each)
    }


def _bytes(value: bytes, is_for_model: bool) -> Any:
    if len(value) > MAX_RESULT:
        raise TooLarge
    with contextlib.suppress(UnicodeDecodeError):
        text = value.decode()
        if not (is_for_model and _CONTROL.search(text)):
            return text
    if not is_for_model:
        return base64.urlsafe_b64encode(value).decode()
    return {"binary": f"{len(value)} bytes", "base64": base64.b64encode(value).decode()}


def _stream(stream: Any) -> Any:
    """A buffer that has just been written stands at its end, so it is not read from there."""
    return stream.getvalue() if hasattr(stream, "getvalue") else stream.read(MAX_RESULT + 1)


def _response(response: Any) -> dict[str, Any]:
    """Its headers and its URL are left out, since credentials travel in both."""
    body, media_type = response.content, response.headers.get("content-type", "").lower()
    if "charset=" in media_type:
        body = response.text
    if "json" in media_type:
        with contextlib.suppress(ValueError):
            body = json.loads(body)
    return {"status": response.status_code, "body": body}


def _process(process: Any) -> dict[str, Any]:
    """Its command line is left out, since it may hold a credential."""
    return {"returncode": process.returncode, "stdout": process.stdout, "stderr": process.stderr}


def _element(element: Any) -> str:
    if hasattr(element, "toxml"):  # minidom has an Element too
        return element.toxml()
    alone = copy.copy(element)
    alone.tail = None  # the text that follows an element is its parent's
    library = "lxml.etree" if hasattr(element, "getroottree") else "xml.etree.ElementTree"
    return sys.modules[library].tostring(alone, encoding="unicode")


# A class is known by its package and name, so that no library is imported to ask about it.
_OPENERS: dict[str, Opener] = {
    "datetime.date datetime.time datetime.timedelta builtins.complex re.Pattern": to_jsonable_python,
    "decimal.Decimal fractions.Fraction uuid.UUID collections.UserString": str,
    "numpy.dtype polars.DataType pyarrow.DataType": str,
    "builtins.BaseException": lambda error: without_secrets(
        without_addresses(f"{type(error).__name__}: {error}")
    ),
    "builtins.memoryview": lambda view: view.tobytes() if view.itemsize == 1 else view.tolist(),
    "builtins.coroutine _asyncio.Future": lambda value: Unknown(unknown(value).what, "Await it"),
    "types.SimpleNamespace argparse.Namespace": lambda value: dict(vars(value)),
    "_io._IOBase tempfile._TemporaryFileWrapper": _stream,
    "subprocess.CompletedProcess": _process,
    "httpx.Response httpx2.Response requests.Response": _response,
    "xml.Element xml.Node lxml._Element": _element,
    "xml.ElementTree lxml._ElementTree": lambda tree: tree.getroot(),
    "unittest.NonCallableMock": unknown,  # it claims to be whatever it is asked about
    "pydantic.BaseModel": lambda model: model.dict(by_alias=True),  # that of pydantic.v1
    "sqlalchemy.Result sqlalchemy.FilterResult": tables.sqlalchemy_result,
    "sqlalchemy.Query": Fetched,
    "django.Model": tables.django_instance,
    "django.FieldFile": lambda file: file.name,
    "django.CursorWrapper": tables.cursor,
    "numpy.ndarray": tables.numpy_array,
    "numpy.generic": tables.numpy_scalar,
    "pandas.DataFrame": tables.pandas_frame,
    "pandas.Series": tables.pandas_series,
    "pandas.Index pandas.ExtensionArray": tables.pandas_values,
    "pandas.Timestamp pandas.Timedelta": tables.pandas_time,
    "pandas.NaTType pandas.NAType": lambda _: None,
    "polars.DataFrame": tables.polars_frame,
    "pyarrow.Table pyarrow.RecordBatch": tables.arrow_table,
    "pyarrow.Scalar": lambda scalar: scalar.as_py(),
}
_BY_NAME = {name: opener for names, opener in _OPENERS.items() for name in names.split()}
