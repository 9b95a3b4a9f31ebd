"""What the three model APIs refuse, from their documentation, SDKs and error messages.

The checks read only request bodies, and share no code with the adapters.
"""

import json
import re
from functools import cache
from itertools import pairwise

from triga.runtime.models.model import Model
from triga.runtime.models.providers.connect import DIALECTS
from triga.runtime.models.wire_json import encode
from triga.runtime.schema.messages import Reply, ToolResult, UserMessage

MODELS = ("compat:m", "deepseek:m", "gemini:m", "openai:m", "anthropic:m")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_PARAMETER = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_GEMINI_FIELDS = {
    *("type", "format", "title", "description", "nullable", "enum", "default", "example", "anyOf", "items"),
    *(
        "properties",
        "required",
        "propertyOrdering",
        "pattern",
        "minimum",
        "maximum",
        "minLength",
        "maxLength",
    ),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
}
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def assert_accepted(request, models=MODELS):
    """Fails unless `request` keeps the loop's promises, and each of `models` would take its body."""
    _check_promises(request.messages)
    for name in models:
        body = body_for(name, request)
        try:
            RULES[_endpoint(name).api](body)
            _EXTRA_RULES.get(name.partition(":")[0], lambda body: None)(body)
        except AssertionError as error:
            raise AssertionError(f"{name} would refuse this: {error}\n{json.dumps(body)[:4000]}") from None


def body_for(name, request):
    """As the server would parse it. No server is called."""
    endpoint = _endpoint(name)
    return json.loads(encode(DIALECTS[endpoint.api](endpoint).body(request)))


@cache
def _endpoint(name):
    return Model(name, base_url="http://127.0.0.1/v1", context_window=100_000).endpoint()


def _check_promises(messages):
    assert messages and isinstance(messages[0], UserMessage), "the history must start with the user"
    assert not isinstance(messages[-1], Reply), "the history must not end with the model"
    owed = []
    for message in messages:
        if isinstance(message, ToolResult):
            assert owed, "a result has no call"
            call = owed.pop(0)
            assert (call.id, call.name) == (message.call.id, message.call.name), "a result is out of place"
        else:
            assert not owed, "a call has no result"
            owed = list(message.calls) if isinstance(message, Reply) else []
    assert not owed, "a call has no result"


def check_chat(body):
    turns = body["messages"]
    if turns[0]["role"] == "system":
        assert turns[0]["content"].strip(), "an empty system message"
        turns = turns[1:]
    assert turns[0]["role"] == "user", "the first turn is not the user's"
    assert turns[-1]["role"] in ("user", "tool"), "the last turn is the model's"
    assert all(a["role"] != b["role"] or a["role"] == "tool" for a, b in pairwise(turns)), "no alternation"
    owed, seen = [], set()
    for turn in turns:
        assert turn["role"] in ("user", "assistant", "tool"), "a system message after the first"
        if isinstance(turn["content"], list):
            assert turn["role"] == "user" and turn["content"], "parts in a turn that takes only text"
        else:
            assert turn["content"].strip() or turn.get("tool_calls"), "an empty turn"
        if turn["role"] == "tool":
            assert owed and turn["tool_call_id"] == owed.pop(0), "a result has no call"
            continue
        assert not owed, "a call has no result"
        assert turn.get("tool_calls") != [], "an empty list of calls"
        for call in turn.get("tool_calls", []):
            _check_call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]), seen)
            owed.append(call["id"])
    assert not owed, "a call has no result"
    _check_tools(body, lambda tool: (tool["function"]["name"], tool["function"]["parameters"]))


def check_responses(body):
    items = body["input"]
    assert items and items[-1].get("role", "user") == "user", "the last item is the model's"
    owed, seen = [], set()
    for item, after in pairwise([*items, {}]):
        kind = item.get("type", "message")
        if kind == "function_call":
            _check_call(item["call_id"], item["name"], json.loads(item["arguments"]), seen)
            owed.append(item["call_id"])
        elif kind == "function_call_output":
            assert item["call_id"] in owed, "a result has no call"
            owed.remove(item["call_id"])
        elif kind == "reasoning":
            follows = after.get("type") in ("reasoning", "function_call", "message")
            # OpenAI knows the item after its own reasoning by ID. Other servers may give a call none.
            named = "id" in after or not item.get("id", "").startswith("rs_")
            assert follows and named, "reasoning without its following item"
            assert "summary" in item, "reasoning without a summary"
        else:
            assert item["content"], "an empty message"
            assert item["role"] == "assistant" or not owed, "a call has no result"
    assert not owed, "a call has no result"
    _check_tools(body, lambda tool: (tool["name"], tool["parameters"]))
    _check_schema(body.get("text", {}).get("format", {}).get("schema", {}))


def check_messages(body):
    turns = body["messages"]
    assert body["max_tokens"] > 0, "no max_tokens"
    roles = [turn["role"] for turn in turns]
    assert roles == ["user", "assistant"] * (len(turns) // 2) + ["user"], "no alternation from user to user"
    owed, seen = [], set()
    for turn in turns:
        blocks = turn["content"]
        assert blocks, "an empty turn"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert results == owed, "results do not match the calls of the turn before"
        assert all(block["type"] == "tool_result" for block in blocks[: len(owed)]), "results are not first"
        assert "thinking" not in blocks[-1]["type"], "a turn ends in thinking"
        calls = [block for block in blocks if block["type"] == "tool_use"]
        for call in calls:
            _check_call(call["id"], call["name"], call["input"], seen)
        owed = [call["id"] for call in calls]
    blocks = [*body.get("system", []), *(block for turn in turns for block in turn["content"])]
    for block in blocks:
        assert block["type"] != "text" or block["text"].strip(), "a blank text block"
        assert not block.get("is_error") or block["content"], "an empty error"
        assert block["type"] != "thinking" or "cache_control" not in block, "a cache mark on thinking"
    assert sum("cache_control" in block for block in blocks) <= 4, "more than four cache marks"
    assert not seen or body.get("tools"), "calls in a request that defines no tool"
    _check_tools(body, lambda tool: (tool["name"], tool["input_schema"]))
    for name in (name for tool in body.get("tools", []) for name in tool["input_schema"]["properties"]):
        assert _PARAMETER.fullmatch(name), f"the parameter {name!r} is malformed"


def _check_call(call_id, name, arguments, seen):
    assert _ID.fullmatch(call_id), f"the ID {call_id!r} is malformed"
    assert call_id not in seen, f"the ID {call_id!r} is used twice"
    assert _NAME.fullmatch(name), f"the name {name!r} is malformed"
    assert isinstance(arguments, dict), "arguments that are no object"
    seen.add(call_id)


def _check_tools(body, read):
    assert body.get("tools") != [], "an empty list of tools"
    assert body.get("tool_choice", {"type": "none"}) == {"type": "none"}, "a forced tool choice"
    tools = [read(tool) for tool in body.get("tools", [])]
    assert len(dict(tools)) == len(tools), "two tools share a name"
    for name, schema in tools:
        assert _NAME.fullmatch(name), f"the name {name!r} is malformed"
        assert schema.get("type") == "object", f"the parameters of {name} are no object"
        assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, (
            f"{name} has a choice at its root"
        )
        _check_schema(schema)


def _check_schema(schema):
    for node in _subschemas(schema):
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        assert "array" not in kinds or isinstance(node.get("items"), dict), "array schema missing items"
        for pattern in [node.get("pattern", ""), *node.get("patternProperties", ())]:
            bare = pattern.replace("\\\\", "")
            assert not re.search(r"(?<!\\)\(\?<?[=!]", bare), "regex lookaround is not supported"
            assert not re.search(r"\\[pP]\{", bare), f"{pattern} is not a 'regex'"


def _subschemas(node):
    if isinstance(node, list):
        for each in node:
            yield from _subschemas(each)
    elif isinstance(node, dict):
        yield node
        for keyword, value in node.items():
            if keyword in ("properties", "patternProperties", "$defs"):
                yield from _subschemas(list(value.values()))
            elif keyword not in ("default", "const", "enum", "examples"):
                yield from _subschemas(value)


def check_gemini_declarations(body):
    """The `Schema` type of Gemini's own API, to which gateways pass a tool's parameters unchanged."""
    for node in _subschemas([tool["function"]["parameters"] for tool in body["tools"]]):
        assert node.keys() <= _GEMINI_FIELDS, f"Unknown name {node.keys() - _GEMINI_FIELDS}"
        assert isinstance(node.get("type", ""), str), "Proto field is not repeating, cannot start list"
        assert all(each and isinstance(each, str) for each in node.get("enum", ())), "enum cannot be empty"
        assert "anyOf" not in node or len(node) == 1, "other fields alongside any_of"
        assert set(node.get("required", ())) <= set(node.get("properties", ())), "property is not defined"


def _check_deepseek(body):
    turns = [turn for turn in body["messages"] if turn["role"] == "assistant"]
    assert all("reasoning_content" in turn for turn in turns), "a turn without reasoning_content"


def _check_gemini(body):
    firsts = [turn["tool_calls"][0] for turn in body["messages"] if turn.get("tool_calls")]
    signatures = [call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in firsts]
    assert all(signatures), "a turn's first call has no thought_signature"


RULES = {"chat": check_chat, "responses": check_responses, "messages": check_messages}
_EXTRA_RULES = {"deepseek": _check_deepseek, "gemini": _check_gemini}
