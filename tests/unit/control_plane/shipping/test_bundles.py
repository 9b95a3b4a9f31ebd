"""What is shipped of an app's folder."""

import os

import pytest

from triga import DefinitionError
from triga.control_plane.shipping import bundles


def test_a_bundle_has_the_apps_files_and_no_secret_environment_or_link(tmp_path):
    kept = ["app.py", "lib/prompts/a.txt", "lib/x.py"]
    left = [".env", "lib/.env.local", "prod.env", "tls.key", ".git/config", "venv/pyvenv.cfg", "venv/x.py"]
    left += ["data/owner-key", "data/archive.db", "lib/__pycache__/x.pyc", "big.bin", "lib/notes/a.md"]
    for name in kept + left:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    (tmp_path / ".gitignore").write_text("*.bin\n")
    (tmp_path / "lib" / ".gitignore").write_text("notes/\n")
    (tmp_path / "settings.py").symlink_to(tmp_path / ".env")

    (tmp_path / "lib" / "more.bin").write_text("x")
    assert bundles.names_in(bundles.pack(tmp_path / "lib")) == ["prompts/a.txt", "x.py"]
    with pytest.raises(DefinitionError, match="data folder"):
        bundles.pack(tmp_path / "data")
    assert bundles.names_in(first := bundles.pack(tmp_path)) == kept
    os.utime(tmp_path / "app.py", (0, 0))
    assert bundles.pack(tmp_path) == first
    with (tmp_path / "weights").open("wb") as large:
        large.truncate(bundles.MAX_BYTES)
    with pytest.raises(DefinitionError, match="gitignore"):
        bundles.pack(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("credentials.json", "{}"),
        ("conf/client_secret_12.json", "{}"),
        ("conf/Secrets.yaml", "a: b"),
        ("shop-4f2a.json", f'{{"private_key": "-----BEGIN PRIVATE KEY-----\\n{"A" * 64}"}}'),
        ("deploy_key", f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'A' * 70}"),
    ],
)
def test_credentials_are_not_shipped_until_the_gitignore_rules_on_them(tmp_path, name, text):
    (tmp_path / "conf").mkdir()
    (tmp_path / "credentials.py").write_text('HEAD = "-----BEGIN PRIVATE KEY-----"')
    (tmp_path / name).write_text(text)
    with pytest.raises(DefinitionError, match=f"{name} seems to hold credentials"):
        bundles.pack(tmp_path)
    for rule, shipped in [(name, set()), (f"!{name}", {name})]:
        (tmp_path / ".gitignore").write_text(rule)
        assert set(bundles.names_in(bundles.pack(tmp_path))) == {"credentials.py", *shipped}
