"""Builders for what a model would send in the Responses and Messages APIs."""

import json

from support.model_server import DONE, Answer, delta, says

APIS = ("chat", "responses", "messages")


def named(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields}, ensure_ascii=False)}\n\n".encode()


# Responses


def call_item(arguments="", name="lookup", **fields):
    return {"type": "function_call", "name": name, "arguments": arguments, **fields}


def message_item(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, **fields}


def added(item, **fields):
    return named("response.output_item.added", item=item, **fields)


def closed(item, **fields):
    return named("response.output_item.done", item=item, **fields)


def arguments_delta(piece, **fields):
    return named("response.function_call_arguments.delta", delta=piece, **fields)


def text_delta(piece, **fields):
    return named("response.output_text.delta", delta=piece, **fields)


def ended(*output, status="completed", **fields):
    return named(f"response.{status}", response={"status": status, "output": list(output), **fields})


# Messages


def begun(**usage):
    return named("message_start", message={"role": "assistant", "content": [], "usage": usage})


def block(kind, index=0, **fields):
    return named("content_block_start", index=index, content_block={"type": kind, **fields})


def tool_block(index=0, name="lookup", **fields):
    return block("tool_use", index, **{"name": name, "input": {}, **fields})


def more(index=0, **field):
    (name,) = field
    kind = "input_json" if name == "partial_json" else name
    return named("content_block_delta", index=index, delta={"type": f"{kind}_delta", **field})


def stopped(reason="end_turn", **usage):
    return named("message_delta", delta={"stop_reason": reason}, usage=usage)


STOP = named("message_stop")


# Any API


def text_piece(api, text):
    return {"chat": delta(content=text), "responses": text_delta(text), "messages": more(text=text)}[api]


def answers(api, text="Mild."):
    if api == "chat":
        return says(text)
    ending = [ended(message_item(text))] if api == "responses" else [stopped(), STOP]
    return Answer([text_piece(api, text), *ending])


def calls(api, name, arguments):
    pieces = {
        "chat": [
            delta("tool_calls", tool_calls=[{"function": {"name": name, "arguments": arguments}}]),
            DONE,
        ],
        "responses": [ended(call_item(arguments, name))],
        "messages": [tool_block(name=name), more(partial_json=arguments), stopped("tool_use"), STOP],
    }
    return Answer(pieces[api])
