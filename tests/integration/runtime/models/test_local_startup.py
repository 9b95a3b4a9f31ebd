"""What is wrong with a local model is said once, as the app starts."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.command_line import CommandLine
from support.local_model import altered

from triga import Agent, App, DefinitionError
from triga.testing import TestApp


def refusal(name):
    with pytest.raises(DefinitionError) as raised:
        TestApp(App(Agent("a"), model=f"local:{name}"))
    assert "\n" not in raised.value.message
    return raised.value.message


@pytest.fixture
def empty_hub(extra, tmp_path):
    """Runs `triga run` with an empty cache, against a hub on loopback that has no model."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        def log_message(self, *args):
            pass

    def run(**variables):
        (tmp_path / "a.py").write_text('from triga import Agent, App\napp = App(Agent("a"))')
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        words = ("run", "a.py", "Hi", "--inline", "--model", "local:nobody/nothing")
        return CommandLine(tmp_path)(*words, HF_TOKEN="", HF_HUB_OFFLINE="0", **hub, **variables), asked

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield run
        server.shutdown()


def test_a_download_is_announced_and_an_unknown_id_is_named(empty_hub):
    result, asked = empty_hub()
    assert asked and "Downloading nobody/nothing" in result.err
    result.assert_refused(2, "local:nobody/nothing", "no such model")


def test_offline_asks_the_hub_nothing(empty_hub):
    result, asked = empty_hub(TRIGA_OFFLINE="1")
    assert not asked and "Downloading" not in result.err
    result.assert_refused(1, "TRIGA_OFFLINE forbids")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    assert "pip install '.[local]'" in refusal("some/model")


@pytest.mark.parametrize(
    "name", ["./missing", "/no/such/folder", "a/b/c", "model.gguf", "a b", "x" * 5000, "a\0"]
)
def test_a_name_that_is_neither_a_folder_nor_an_id(extra, name):
    assert "neither a folder nor a hub ID" in refusal(name)


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "{", "cannot be read as a JSON object"),
        ("config.json", '{"quantization_config": {"bits": 4}}', "is quantised"),
        ("tokenizer_config.json", "{}", "has no chat template"),
        ("model.safetensors", None, "only as safetensors"),
        ("model.safetensors", "cut off", "cannot be loaded"),
    ],
)
def test_a_bad_folder(weights, tmp_path, file, content, said):
    folder = altered(weights, tmp_path / "model")
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    assert said in refusal(folder)


def test_weights_that_are_missing_are_not_made_up(weights, tmp_path):
    folder = altered(weights, tmp_path / "model", config={"num_hidden_layers": 1, "attention_bias": True})
    assert "its weights lack" in refusal(folder)


def test_a_model_s_own_code_is_never_run(weights, tmp_path):
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    folder = altered(weights, tmp_path / "model", config=own)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "Triga never runs that" in refusal(folder)
    assert not (tmp_path / "ran").exists()
