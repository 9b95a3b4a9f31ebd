"""Converts one level of an object that is not JSON. `__dict__` is never read, as it may hold credentials."""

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
from .forms import HIDDEN, MAX_RESULT, LazyItems, LazyRows, TooLarge, Unconvertible, record

Converter = Callable[[Any], Any]

_ADDRESS = re.compile(r" at 0x[0-9a-f]{5,16}\b", re.IGNORECASE)
_POINTER = re.compile(r"\b0x[0-9a-f]{9,16}\b", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def unconvertible(value: Any, fix: str = Unconvertible.fix) -> Unconvertible:
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    return Unconvertible(f"an object of type {name}".replace("builtins.", ""), fix)


@functools.lru_cache(maxsize=1024)
def converter_for(kind: Any, is_for_model: bool) -> Converter:
    """Returns the function that turns an object of this class into something nearer to JSON."""
    for base in kind.__mro__:
        if converter := _BY_NAME.get(f"{str(base.__module__).partition('.')[0]}.{base.__name__}"):
            return converter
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


def _by_methods(kind: Any) -> Converter:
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
        return LazyItems
    if hasattr(kind, "shape") or hasattr(kind, "collect"):  # its text is an excerpt or a plan
        return lambda value: unconvertible(value, "Compute it, and return a list or a data frame")
    if has_text:
        return _from_str
    for name in ("to_dict", "as_dict", "_asdict"):
        if hasattr(kind, name):
            return lambda value, name=name: getattr(value, name)()
    return LazyItems if issubclass(kind, Iterable) or hasattr(kind, "__aiter__") else _from_repr


def _from_str(value: Any) -> Any:
    text = str(value)
    has_address = _ADDRESS.search(text) or _POINTER.search(text) or str(id(value)) in text
    return unconvertible(value) if has_address else text


def _from_repr(value: Any) -> Any:
    """Returns the repr, unless it is abridged or in angle brackets, which by convention omit the value."""
    text = _from_str(value)
    return unconvertible(value) if isinstance(text, str) and (text.startswith("<") or "..." in text) else text


def _declared_fields(value: Any, is_for_model: bool) -> dict[str, Any]:
    declared = fields(value) if is_dataclass(value) else value.__attrs_attrs__
    # attrs takes a function for `repr`, which is how its users mask a secret.
    data = {}
    for field in declared:
        if field.repr is True or not is_for_model:
            data[field.name] = getattr(value, field.name, None)
        else:
            data[field.name] = field.repr(getattr(value, field.name)) if callable(field.repr) else HIDDEN
    return data


def _mapping(value: Any) -> Any:
    pairs = list(value.multi_items() if hasattr(type(value), "multi_items") else value.items())
    plain = dict(pairs)
    return plain if len(plain) == len(pairs) else [{"key": key, "value": item} for key, item in pairs]


def _struct(value: Any) -> dict[str, Any]:
    """Converts a named tuple that is written in C, such as what `os.stat` returns."""
    members = vars(type(value)).items()
    return {name: getattr(value, name) for name, each in members if ismemberdescriptor(each)}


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
    """Returns a stream's content. A buffer is read whole, since writing leaves its position at the end."""
    return stream.getvalue() if hasattr(stream, "getvalue") else stream.read(MAX_RESULT + 1)


def _response(response: Any) -> dict[str, Any]:
    """Converts an HTTP response. Its headers and URL are left out, since both may hold credentials."""
    body, media_type = response.content, response.headers.get("content-type", "").lower()
    if "charset=" in media_type:
        body = response.text
    if "json" in media_type:
        with contextlib.suppress(ValueError):
            body = json.loads(body)
    return {"status": response.status_code, "body": body}


def _process(process: Any) -> dict[str, Any]:
    """Converts a `CompletedProcess`. Its command line is left out, since it may hold a credential."""
    return {"returncode": process.returncode, "stdout": process.stdout, "stderr": process.stderr}


def _element(element: Any) -> str:
    if hasattr(element, "toxml"):  # minidom has an Element too
        return element.toxml()
    alone = copy.copy(element)
    alone.tail = None  # the text that follows an element is its parent's
    library = "lxml.etree" if hasattr(element, "getroottree") else "xml.etree.ElementTree"
    return sys.modules[library].tostring(alone, encoding="unicode")


# Classes are matched by package and name, so that no library has to be imported.
_CONVERTERS: dict[str, Converter] = {
    "datetime.date datetime.time datetime.timedelta builtins.complex re.Pattern": to_jsonable_python,
    "decimal.Decimal fractions.Fraction uuid.UUID collections.UserString": str,
    "numpy.dtype polars.DataType pyarrow.DataType": str,
    "builtins.BaseException": lambda error: without_secrets(
        without_addresses(f"{type(error).__name__}: {error}")
    ),
    "builtins.memoryview": lambda view: view.tobytes() if view.itemsize == 1 else view.tolist(),
    "builtins.coroutine _asyncio.Future": lambda value: unconvertible(value, "Await it"),
    "types.SimpleNamespace argparse.Namespace": lambda value: dict(vars(value)),
    "_io._IOBase tempfile._TemporaryFileWrapper": _stream,
    "subprocess.CompletedProcess": _process,
    "httpx.Response httpx2.Response requests.Response": _response,
    "xml.Element xml.Node lxml._Element": _element,
    "xml.ElementTree lxml._ElementTree": lambda tree: tree.getroot(),
    "unittest.NonCallableMock": unconvertible,  # a mock has every attribute, so it would match anything
    "pydantic.BaseModel": lambda model: model.dict(by_alias=True),  # only a pydantic.v1 model gets here
    "sqlalchemy.Result sqlalchemy.FilterResult": tables.sqlalchemy_result,
    "sqlalchemy.Query": LazyRows,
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
_BY_NAME = {name: converter for names, converter in _CONVERTERS.items() for name in names.split()}
