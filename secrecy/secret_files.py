"""Recognises the files that hold credentials, which are neither shipped nor shown to a model."""

import re

_NAME = re.compile(
    r"(.*[-_.])?(credentials?|creds|secrets?|client_secret.*|service[-_]?account.*)"
    r"\.(json|ya?ml|toml|ini|cfg|conf|txt)|credentials|kubeconfig|token\.(json|pickle|txt)"
    r"|.*\.(p12|pfx|jks|keytab|ppk|tfstate)",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s|\\[rn]){1,40}[A-Za-z0-9+/]{40}")


def holds_credentials(name: str, content: bytes) -> bool:
    return bool(_NAME.fullmatch(name) or _PRIVATE_KEY.search(content))
