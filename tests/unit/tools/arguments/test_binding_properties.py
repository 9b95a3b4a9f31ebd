"""Random types, with values that are valid, garbled in the known ways, or anything at all."""

import copy
import json
import random
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import ConfigDict, StrictBool, StrictFloat, StrictInt, create_model
from pydantic_core import to_jsonable_python

from triga import ToolError
from triga.tools.blobs import blobs_at
from triga.tools.definition import tools_in
from triga.tools.files import FileStore
from triga.tools.json_schema.conform import conform

KEYS = ["city", "zip_code", "max_count", "is_open", "tags"]
WORDS = ["red", "Dark Blue", "in_progress", "ÉTÉ", "x"]
TEXTS = [*WORDS, "3", "3.0", "true", "null", "", "[1]", '{"city": 1}', "NaN", "1e999", "[", "RED"]


@dataclass
class Case:
    hint: Any
    valid: Any
    garbled: Any


def recased(rng, word):
    return rng.choice([str.upper, str.lower, str.title, str])(word)


def scalar_case(rng):
    n, word, flag = rng.randint(-99, 99), rng.choice(WORDS), rng.random() < 0.5
    return rng.choice(
        [  # strict types, so that pydantic's own leniency cannot stand in for the repair
            Case(StrictInt, n, rng.choice([str(n), float(n), f"{n}.0"])),
            Case(StrictFloat, n + 0.5, str(n + 0.5)),
            Case(StrictBool, flag, recased(rng, str(flag))),
            Case(str, str(n), n),
            Case(str, text := rng.choice(TEXTS), text),
            Case(Literal[tuple(WORDS)], word, recased(rng, word)),
        ]
    )


def object_case(rng, depth):
    fields, valid, garbled = {}, {}, {}
    for key in rng.sample(KEYS, rng.randint(1, 3)):
        inner = any_case(rng, depth - 1)
        spelt = recased(rng, rng.choice([key, key.replace("_", ""), key.replace("_", "-")]))
        if rng.random() < 0.2:
            fields[key], valid[key], garbled[spelt] = (StrictInt, 7), 7, None
        else:
            fields[key], valid[key], garbled[spelt] = (inner.hint, ...), inner.valid, inner.garbled
    config = ConfigDict(extra=rng.choice(["ignore", "forbid"]))
    return Case(create_model("Thing", __config__=config, **fields), valid, garbled)


def any_case(rng, depth):
    kind = rng.choice(["scalar", "object", "list", "lone", "map", "optional"]) if depth else "scalar"
    if kind == "scalar":
        return scalar_case(rng)
    if kind == "lone":
        inner = object_case(rng, depth)
        return Case(list[inner.hint], [inner.valid], inner.garbled)
    inner = object_case(rng, depth) if kind == "object" else any_case(rng, depth - 1)
    if kind == "optional":
        return Case(inner.hint | None, inner.valid, inner.garbled)
    if kind == "list":
        inner = Case(list[inner.hint], [inner.valid] * 2, [inner.garbled, inner.valid])
    if kind == "map":
        inner = Case(dict[str, inner.hint], {"Some Key": inner.valid}, {"Some Key": inner.garbled})
    return Case(inner.hint, inner.valid, rng.choice([inner.garbled, json.dumps(inner.garbled)]))


def junk(rng, depth):
    kind = rng.randrange(4) if depth else 0
    if kind == 1:
        return [junk(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 2:
        return {recased(rng, rng.choice(KEYS)): junk(rng, depth - 1) for _ in range(rng.randrange(4))}
    return rng.choice([None, True, 0, 2.5, 1e300, 10**30, *TEXTS])


def signature_for(hint):
    def take(given: hint): ...

    return tools_in(take)[0].signature


def arrives_as(signature, value):
    bound = signature.bind({"given": value}, FileStore(blobs_at("nowhere")))["given"]
    return json.dumps(to_jsonable_python(bound))


@pytest.mark.parametrize("seed", range(10))
def test_what_is_valid_stays_and_what_is_garbled_becomes_what_was_meant(seed):
    rng = random.Random(seed)
    for _ in range(30):
        case = any_case(rng, 3)
        signature, arguments = signature_for(case.hint), {"given": case.valid}
        Draft202012Validator(signature.schema).validate(arguments)
        assert conform(arguments, signature.schema) is arguments
        assert arrives_as(signature, case.valid) == json.dumps(case.valid)
        assert arrives_as(signature, case.garbled) == json.dumps(case.valid), case


@pytest.mark.parametrize("seed", range(10))
def test_anything_binds_to_its_schema_or_is_refused_and_one_repair_is_enough(seed):
    rng = random.Random(seed)
    for _ in range(15):
        signature = signature_for(any_case(rng, 2).hint | any_case(rng, 2).hint)
        validator = Draft202012Validator(signature.schema)
        for _ in range(20):
            arguments = {"given": junk(rng, 3)}
            before = copy.deepcopy(arguments)
            once = conform(arguments, signature.schema)
            assert arguments == before
            assert conform(once, signature.schema) is once
            with suppress(ToolError):
                validator.validate({"given": json.loads(arrives_as(signature, arguments["given"]))})


@pytest.mark.parametrize("seed", range(5))
def test_an_enum_value_is_never_guessed(seed):
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices("aAbB _", k=rng.randint(1, 3)))

    for _ in range(1000):
        values, sent = list({word() for _ in range(6)}), word()
        alike = [value for value in values if value.lower() == sent.lower()]
        assert conform(sent, {"enum": values}) == (alike[0] if len(alike) == 1 else sent)
