"""What ties a run to others. The archive keeps these links, so that a deletion reads no other journal."""

import json
from collections.abc import Sequence

from ...tools.files import FILE_ID
from ...tools.identity import own_key
from ..schema.runs import RunSummary
from .payloads import Payloads


def links_of(payloads: Payloads, run: RunSummary, journal: Sequence[str]) -> set[str]:
    """The IDs of the files that its events name and, of a fork, its first run's ID and session's key.

    It blocks.
    """
    links: set[str] = set()
    for text in payloads.with_values(journal):
        links.update(FILE_ID.findall(text))
    for text in payloads.with_values(journal[:1]):
        found = json.loads(text) if '"fork":' in text else {}
        if fork := found.get("data", found).get("fork"):  # the event, or its data if that is stored apart
            links.add(fork["run_id"])
            if fork.get("session"):
                links.add(own_key(run, fork["session"]))
    return links
