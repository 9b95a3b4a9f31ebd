"""Triga installed outside its checkout, and run beside modules of the user's own."""

import shutil
import subprocess
import sys

import docx
import pytest
from support.paths import ROOT
from support.service import clean_environment, thin_environment

UV = [sys.executable, "-m", "uv", "--quiet", "--offline"]

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the git checkout")


def run(*command, cwd=None):
    environment = clean_environment(PYTHONPATH="")  # or a checkout on it would hide the installed Triga
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def python(tmp_path):
    return thin_environment(tmp_path / "venv", with_checkout=False)


def install_and_run_demo(python, requirement, folder, *options):
    run(
        *UV,
        "pip",
        "install",
        "--python",
        python,
        "--no-deps",
        "--no-build-isolation",
        "--no-cache",
        requirement,
    )
    folder.mkdir()
    for name in ("tools", "api", "errors", "runtime"):
        (folder / f"{name}.py").write_text("raise SystemExit('Triga imported a module of its user.')")
    assert run(python, "-c", "import triga; print(triga.__file__)", cwd=folder).startswith(
        str(python.parents[1])
    )
    run(python.with_name("triga"), "demo", *options, cwd=folder)
    [report] = map(docx.Document, folder.glob("*.docx"))
    assert len(report.inline_shapes) == 1
    assert [cell.text for cell in report.tables[0].rows[-1].cells][:2] == ["Total", "33,275.90"]


def test_the_demo_runs_on_ray_from_a_wheel(python, tmp_path):
    source = tmp_path / "source"
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    run(*UV, "build", "--wheel", "--no-build-isolation", "--python", sys.executable, source)
    [wheel] = (source / "dist").glob("*.whl")
    install_and_run_demo(python, wheel, tmp_path / "user")


def test_the_demo_runs_from_a_git_url(python, tmp_path):
    install_and_run_demo(python, f"git+{ROOT.as_uri()}", tmp_path / "user", "--inline")
