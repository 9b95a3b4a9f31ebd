"""A local model's context window."""

import pytest

from triga import Model


@pytest.mark.parametrize(
    ("stated", "wanted", "window"), [(8192, None, 8192), (10**6, None, 32768), (10**6, 50_000, 50_000)]
)
def test_the_window_is_the_model_s_own(tmp_path, stated, wanted, window):
    (tmp_path / "config.json").write_text(f'{{"max_position_embeddings": {stated}}}')
    assert Model(f"local:{tmp_path}", context_window=wanted).window == window
