"""Finding a Redis for the local stack."""

import pytest

from triga import Unavailable
from triga.stack.local_redis import find_server


def test_offline_forbids_the_download_of_a_redis(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(Unavailable, match="TRIGA_OFFLINE forbids a download"):
        find_server(offline=True)
