import os
import zlib

import pytest
from support.memory_client import app_of, by_words, start_memory_app
from support.postgres import temporary_postgres

from triga import Memory


@pytest.fixture(scope="module")
def pgvector():
    """TRIGA_TEST_PGVECTOR names a folder whose bin/ has a PostgreSQL with the extension."""
    if not (prefix := os.environ.get("TRIGA_TEST_PGVECTOR")):
        pytest.skip("TRIGA_TEST_PGVECTOR is not set")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{prefix}/bin", prepend=os.pathsep)
        with temporary_postgres() as url:
            yield url


async def by_letters(texts):
    return [[text.lower().count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]


def by_chance(texts):
    return [[zlib.crc32(f"{n}{text}".encode()) / 2**31 - 1 for n in range(256)] for text in texts]


@pytest.fixture(scope="module", params=["sqlite", "pgvector"])
def memory_app(request, tmp_path_factory):
    database = request.getfixturevalue("pgvector") if request.param == "pgvector" else None
    app = app_of(
        words=Memory(embedder=by_words),
        letters=Memory(embedder=by_letters),
        chance=Memory(embedder=by_chance),
        real=Memory(),
    )
    with start_memory_app(app, tmp_path_factory.mktemp("desk"), database) as memory_app:
        yield memory_app
