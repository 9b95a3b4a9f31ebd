"""Scripted models for Pydantic AI agents."""

from pydantic_ai import ModelResponse, RequestUsage, RetryPromptPart, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel


def use(tool, **args):
    return ToolCallPart(tool, args)


def scripted(*turns, asked=None):
    """Makes each turn's calls, and then answers with what they gave. `asked` gets each request's settings."""

    def respond(messages, info):
        if asked is not None:
            asked.append(info.model_settings or {})
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if turn < len(turns):
            parts = turns[turn] if isinstance(turns[turn], list) else [turns[turn]]
        else:
            parts = [part for message in messages for part in message.parts]
            results = (part for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart))
            parts = [TextPart(" | ".join(str(part.content) for part in results) or "Nothing.")]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=1000, output_tokens=10))

    return FunctionModel(respond, model_name="scripted")
