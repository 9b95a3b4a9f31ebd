"""Detects keys, emails, and ID, account, card and phone numbers. Each pattern runs in linear time."""

import re
from collections.abc import Iterator

Span = tuple[int, int, str]
"""The start, the end and the kind of one sensitive piece of text."""

# Chinese has no spaces, so only ASCII next to a match makes it part of something else.
_START, _END = r"(?<![A-Za-z0-9_])(?<![0-9][.])", r"(?![A-Za-z0-9_]|[.][0-9])"
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys(
    (0xA0, 0x202F, 0x3000), " "
)
_DAY = r"(?:0[1-9]|1[0-2])[0-3]\d"

_KEYS = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z)"
    r"|(?<![\w-])(?:(?:sk|pk|rk|gsk|xai|glpat|xox[a-z]|gh[pousr]|github_pat|hf|whsec|trg|trgo)[-_][\w.-]{15,}\w"
    r"|(?:AKIA|ASIA|LTAI|AKID)[A-Za-z0-9]{12,}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|(?<=[Bb]earer )[\w.~+/=-]{16,}|(?<=Basic )[A-Za-z0-9+/=]{16,}"
    r"|(?<=://)[^\s/:@]{0,64}:[^\s/@]{1,256}(?=@)",
    re.ASCII,
)
_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}", re.ASCII)
_NUMBERS = [
    (kind, re.compile(f"{_START}(?:{form}){_END}", re.ASCII))
    for kind, form in [
        ("id", rf"[1-9]\d{{5}}[ -]?(?:18|19|20)\d\d{_DAY}[ -]?\d{{3}}[\dXx]|[1-9]\d{{7}}{_DAY}\d{{3}}"),
        ("id", r"\d{3}-\d\d-\d{4}"),
        ("iban", r"[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){3,7}(?: [A-Z0-9]{1,3})?)"),
        ("card", r"[2-6]\d{12,18}|[2-6]\d{3}(?:[ -]\d{4}){3}|3\d{3}[ -]\d{6}[ -]\d{4,5}"),
        ("card", r"[2-6]\d{3}(?:[ -]\d{4}){3}[ -]\d{1,3}|6\d{5}[ -]\d{13}"),
        ("phone", r"\+[1-9](?:[ ().-]{0,2}\d){7,14}"),
        ("phone", r"(?:(?:00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"),
        ("phone", r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}"),
        ("phone", r"\(?0[1-9]\d{1,3}[) -]{1,2}\d{3,4}[ -]?\d{3,4}|0[1-9]\d{8,10}"),
    ]
]
_HAS_DIGITS = re.compile(r"\d\D{0,2}\d")


def sensitive_spans(text: str) -> Iterator[Span]:
    text = (
        text if text.isascii() else text.translate(_FULL_WIDTH_TO_ASCII)
    )  # one character for one, so offsets stay valid
    yield from ((*found.span(), "key") for found in _KEYS.finditer(text))
    if "@" in text:
        yield from ((*found.span(), "email") for found in _EMAIL.finditer(text))
    if _HAS_DIGITS.search(text):
        for kind, pattern in _NUMBERS:
            for found in pattern.finditer(text):
                if kind != "card" or _passes_luhn(found[0]):
                    yield *found.span(), kind


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
