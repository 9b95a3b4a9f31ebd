"""The schemas that are sent to a model."""

import json

import jsonschema

from triga.runtime.models.schemas import inline_references


def test_definitions_that_all_refer_to_each_other_stay_small_and_keep_their_meaning():
    links = {f"to_{n}": {"$ref": f"#/$defs/{n}"} for n in range(12)}
    definitions = {str(n): {"type": "object", "properties": links} for n in range(12)}
    inlined = inline_references({"type": "object", "properties": links, "$defs": definitions})
    assert len(json.dumps(inlined)) < 200_000
    validator = jsonschema.Draft202012Validator(inlined)
    assert validator.is_valid({"to_11": {"to_3": {"to_7": {}}}})
    assert not validator.is_valid({"to_11": {"to_3": {"to_7": 1}}})
