"""Builds the `ModelError` of a failed call: a stable code, the cause, the fix, and whether to retry."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ....errors import ModelError
from ....secrecy.masking import hide, secret_variants, without_secrets
from ..endpoint import Endpoint
from ..wire_json import as_text, decode, fix_surrogates

# Code: (what happened, the fix, whether the same request may succeed later).
_FAILURES = {
    "model_unreachable": ("cannot be reached", "Check the URL, and that the server is running.", True),
    "model_connect_timeout": ("accepted no connection in time", "Check the URL and the network.", True),
    "model_first_byte_timeout": (
        "did not start its reply in time",
        "If the model is only slow, raise Model(first_byte_timeout=).",
        True,
    ),
    "model_idle_timeout": (
        "fell silent within its reply",
        "If the model is only slow, raise Model(idle_timeout=).",
        True,
    ),
    "model_timeout": ("did not finish in time", "Raise Model(timeout=), or lower max_tokens.", True),
    "model_incomplete_reply": ("broke off its reply", "Try again, or add a fallback model.", True),
    "model_bad_reply": (
        "sent a reply that cannot be read",
        "Check that the URL is that of the model's API; most end in /v1.",
        True,
    ),
    "model_reply_too_long": (
        "sent a reply that does not end",
        "The model or its server is in a loop. Set Model(max_tokens=), or use another model.",
        False,
    ),
    "model_unavailable": ("failed or is overloaded", "Try again later, or add a fallback model.", True),
    "model_rate_limited": ("is limiting requests", "Run fewer at once, or add a fallback model.", True),
    "model_quota_spent": ("has no quota left", "Check the account's billing and limits.", False),
    "model_key_refused": (
        "refused access",
        "Set {key_variable} or Model(api_key=) to a key that may use this model.",
        False,
    ),
    "model_key_unavailable": ("got no key from its function", "Check the function in Model(api_key=).", True),
    "model_not_found": (
        "was not found",
        "Check the model's name, and that the URL is that of its API; most end in /v1.",
        False,
    ),
    "model_context_overflow": (
        "cannot take a request this long",
        "Shorten the input or the tools' results, or use a model with a larger context.",
        False,
    ),
    "model_tools_unsupported": (
        "takes no tool calls",
        'Enable them on the server, or use Model(tool_mode="prompted") or TRIGA_TOOL_MODE=prompted.',
        False,
    ),
    "model_cannot_see": ("refused an image or a PDF", "Use a model that sees images.", False),
    "model_bad_request": ("refused the request", "Check the model's options and the tools' schemas.", False),
    "model_declined": ("declined to answer", "Reword the request, or use another model.", False),
}
# These replace the text of a failure for a cloud's model, which may have credentials in place of a key.
_CLOUD_FAILURES = {
    "model_key_refused": ("refused access", "Check that the key or the cloud identity may use this model."),
    "model_key_unavailable": ("got no credentials", "{sign_in}, or check Model(api_key=)."),
}
_SIGN_IN = {
    "azure": "Run `az login`, give this machine an identity, set {key_variable}",
    "bedrock": "Run `aws configure`, give this machine a role, set {key_variable}",
    "vertex": "Run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS",
}

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|too_many_prompt_tokens|maximum context length"
    r"|prompt (is )?too long|range of input length|input token count.{0,40}exceeds"
    r"|context size has been exceeded|exceeds? (the )?(available )?context (size|window|limit)"
    r"|request_too_large|input is too long"
)
_QUOTA = re.compile(
    r"insufficient_quota|enforced_spend_limit_reached|perday|credit balance is too low|billing_error"
    r"|reached your specified (workspace )?api usage limits|arrearage"
)
_POLICY = re.compile(r'"code": "(content_filter|data_inspection_failed|\w+_policy(_violation)?)"')
_THROTTLE = re.compile(r"rate.?limit|throttl|resource_exhausted|too_many_requests")
_BAD_KEY = re.compile(r"invalid_api_key|api_key_invalid|authentication_error|valid api key")
_NO_MODEL = re.compile(r"model_not_found|model not exist|invalid_model\b|not a valid model")
_NO_TOOLS = re.compile(r"does not support tools|enable-auto-tool-choice|requires --jinja")
_ABOUT_FILES = re.compile(
    r"image|multi.?modal|\bvision|mmproj|pdf|\bdocument\b|file.data|input.file|\bfile\b|content.{0,60}\bstring"
)
_UNSUPPORTED = re.compile(r"not support|unsupported|missing data required|no endpoints found|multi.?modal")
_OVER_LIMIT = re.compile(r"request too large.*?limit:? (\d+).*?requested:? (\d+)")
_RETRY_DELAY = re.compile(r'"retrydelay": "(\d+(?:\.\d+)?)s"')
_SECRET_NAME = re.compile("key|token|secret|sig|code|auth|pass", re.IGNORECASE)
_MAX_DETAIL = 400
# Gemini names its filter, alone or after `content_filter: `, and gateways pass on each vendor's own term.
_DECLINED = re.compile(
    r"content.?filter|refusal|safety|recitation|blocklist|prohibited|guardrail|moderation|model_armor|jailbreak"
    r"|^(spii|sensitive|language|error_toxic)$",
    re.IGNORECASE,
)
_ABORTED = re.compile(
    r"function_call_filter|malformed|unexpected_tool_call|too_many_tool_calls|^other$", re.IGNORECASE
)


class ReportedError(Exception):
    """The server sent an error, which is this exception's argument, in place of a reply under status 200."""


class IncompleteReply(Exception):
    """The reply stopped with no sign that it was complete."""


class EndlessReply(Exception):
    """The reply has passed a size that no model's output limit comes near."""


class DeclinedReply(Exception):
    """The model or its content filter declined to answer."""


def check_stop_reason(reason: str | None) -> None:
    """Raises if the stop reason, of any API, shows that a filter or a fault ended the reply."""
    if reason and _DECLINED.search(reason):
        raise DeclinedReply(f"its content filter stopped the reply, with the reason {reason:.80}")
    if reason and _ABORTED.search(reason):
        raise IncompleteReply(f"the server gave up with the reason {reason:.80}")


def failure(endpoint: Endpoint, code: str, detail: str, key: str = "") -> ModelError:
    happened, fix, retryable = _FAILURES[code]
    if endpoint.provider.cloud and code in _CLOUD_FAILURES:
        happened, fix = _CLOUD_FAILURES[code]
        fix = fix.format(sign_in=_SIGN_IN[endpoint.provider.cloud])
    fix = fix.format(key_variable=endpoint.provider.key_variable)
    # The key is removed before the text is shortened, which could leave half of it.
    detail = _without_key(fix_surrogates(detail), key)
    detail = hide(detail, (form for value in endpoint.headers.values() for form in secret_variants(value)))
    for name, value in parse_qsl(urlsplit(endpoint.base_url).query):
        if _SECRET_NAME.search(name):
            detail = _without_key(detail, value)
    detail = " ".join(without_secrets(detail).split())[:_MAX_DETAIL].rstrip(".")
    return ModelError(f"{endpoint.label} {happened} ({detail}). {fix}", code=code, retryable=retryable)


def reported_failure(
    endpoint: Endpoint, status: int, headers: Mapping[str, str], body: Any, key: str
) -> ModelError:
    """Classifies an error that a server reported. Under status 200, the status within the body decides."""
    error = _error_object(body)
    text = as_text(error).lower()
    if status == 200:
        status = _inner_status(error, text)
    message = error.get("message") or error.get("detail") or (as_text(error) if error else "no explanation")
    if 300 <= status < 400:
        message = f"redirected to {headers.get('location', 'nowhere').partition('?')[0]}"
    result = failure(endpoint, _classify(status, text), f"HTTP {status}: {message}", key)
    result.retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), result.retryable)
    result.retry_after = _retry_after(headers, text)
    return result


def refusal_of_files(endpoint: Endpoint, error: ModelError) -> ModelError | None:
    """Returns `model_cannot_see` if the error, of a request with an image or a PDF, is about that."""
    detail = error.message.removeprefix(endpoint.label).partition("(")[2].rpartition(")")[0]
    # The model's name is taken out, since it may say "vision".
    text = re.sub(rf"(?<!\w){re.escape(endpoint.remote_name)}(?!\w)", "", detail).lower()
    # llama.cpp and Ollama refuse with a 500, and OpenRouter with a 404.
    is_disguised = error.code in ("model_unavailable", "model_not_found") and _UNSUPPORTED.search(text)
    if _ABOUT_FILES.search(text) and (error.code == "model_bad_request" or is_disguised):
        return failure(endpoint, "model_cannot_see", detail)
    return None


def _classify(status: int, text: str) -> str:
    # DashScope gives a per-minute throttle the code that OpenAI gives an empty account.
    if status == 402 or (_QUOTA.search(text) and "#token-limit" not in text):
        return "model_quota_spent"
    if status == 429:  # before overflow, since throttling errors also mention too many tokens
        sizes = _OVER_LIMIT.search(text)
        never_fits = sizes and int(sizes[2]) > int(sizes[1])
        return "model_context_overflow" if never_fits else "model_rate_limited"
    if status == 413 or _OVERFLOW.search(text):
        return "model_context_overflow"
    if status in (401, 403) or _BAD_KEY.search(text):
        return "model_key_refused"
    if _NO_TOOLS.search(text):
        return "model_tools_unsupported"
    if status in (404, 405) or 300 <= status < 400 or _NO_MODEL.search(text):
        return "model_not_found"
    if status in (408, 409) or status >= 500:
        return "model_unavailable"
    return "model_declined" if _POLICY.search(text) else "model_bad_request"


def _error_object(body: Any) -> dict[str, Any]:
    if isinstance(body, str):
        with suppress(ValueError):
            body = decode(body)
    if isinstance(body, list) and body:  # Google wraps it in an array
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    if isinstance(body, dict):
        return body
    return {"message": str(body)} if body else {}


def _inner_status(error: dict[str, Any], text: str) -> int:
    for field in ("status_code", "code", "status"):
        if re.fullmatch(r"[45][0-9][0-9]", str(error.get(field))):
            return int(error[field])
    if _THROTTLE.search(text):
        return 429
    if "permission_error" in text:
        return 403
    if "not_found_error" in text:
        return 404
    return 400 if "invalid_request" in text or "invalid_prompt" in text or _POLICY.search(text) else 500


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """Returns the longest wait that the server asks for, since Azure sends both one second and zero ms."""
    waits = [float(delay) for delay in _RETRY_DELAY.findall(text)]
    with suppress(ValueError):
        waits.append(float(headers.get("retry-after-ms", "")) / 1000)
    if header := headers.get("retry-after"):
        try:
            waits.append(float(header))
        except ValueError:
            with suppress(ValueError, OverflowError):
                waits.append(parsedate_to_datetime(header).timestamp() - time.time())
    return max((wait for wait in waits if 0 <= wait < float("inf")), default=None)


def _without_key(text: str, key: str) -> str:
    if len(key) >= 8:
        return text.replace(key, "[key]")
    # A placeholder such as "x" must not be removed from every word that holds it.
    return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text) if key else text
