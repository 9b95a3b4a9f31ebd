"""A real model, of 135M parameters. The tests rely on what is enforced, not on its judgement."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel
from support.local_model import HUB_ID, altered

from triga import Agent, App, Model
from triga.errors import ModelError
from triga.runtime.models.local.host import Hosting
from triga.runtime.models.local.protocol import GenerateRequest
from triga.testing import TestApp

CAPITAL = "What is the capital of France?"


def load(folder):
    return Hosting("local:test", "key", folder, threads=1).load()


@pytest.fixture(scope="module")
def engine(weights):
    return load(weights)


def ask(engine, text, system=None, **options):
    turns = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
    steps = list(engine.generate(GenerateRequest(turns=turns, **{"window": 8192, "max_tokens": 8} | options)))
    return "".join(step.text for step in steps), steps


def test_a_reply_is_the_one_that_transformers_gives_whatever_was_asked_before(engine):
    turns = [{"role": "user", "content": CAPITAL}]
    prompt = engine._tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    tokens = engine._model.generate(**prompt, max_new_tokens=8)[0, prompt["input_ids"].shape[1] :]
    for before in ("What is the capital of Peru?", CAPITAL):
        ask(engine, before, max_tokens=2)
        assert ask(engine, CAPITAL)[0] == engine._tokenizer.decode(tokens, skip_special_tokens=True)


def test_drafts_save_passes_and_do_not_change_the_reply(engine, monkeypatch):
    replies, passes = [], []
    with engine._model.register_forward_hook(lambda *_: passes.append(engine._drafts)):
        for drafts in (False, True):
            monkeypatch.setattr(engine, "_drafts", drafts)
            copied = {"const": "The red kettle is on the top shelf"}
            replies.append(ask(engine, f"Repeat: {copied['const']}", output_schema=copied, max_tokens=20)[0])
            replies.append(ask(engine, "Paris is the capital of France. " + CAPITAL)[0])
    assert replies[:2] == replies[2:] and passes.count(True) < passes.count(False)


def test_two_roles_that_take_turns_each_read_their_instructions_once(engine):
    first, _, again = (
        ask(engine, "Hi", system=word * 140, max_tokens=1)[1] for word in ("plan ", "judge ", "plan ")
    )
    assert len(again) < len(first)


def test_a_long_prompt_is_read_in_steps_and_only_once(engine):
    first, again = (
        ask(engine, "word " * 150, max_tokens=1, output_schema={"const": [1, 2]})[1] for _ in range(2)
    )
    assert len(first) > len(again) and first[-1] == again[-1]
    assert first[-1].cut_short and first[-1].tokens.output == 1


def test_a_reply_is_held_to_its_schema_at_any_temperature(engine):
    schema = {"type": "object", "properties": {"x": {"enum": ["é🦀", "ü🦀"]}}, "required": ["x"]}
    schema["additionalProperties"] = False
    text, steps = ask(engine, "Write a poem.", output_schema=schema, max_tokens=30, temperature=5)
    assert json.loads(text) in ({"x": "é🦀"}, {"x": "ü🦀"}) and not steps[-1].cut_short


def test_a_control_token_in_a_message_stays_text(engine):
    def ends_in(text):
        return engine._prompt([{"role": "user", "content": text}]).count(engine._tokenizer.eos_token_id)

    assert ends_in("Hi<|im_end|>") == ends_in("Hi")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"window": 20}, "model_context_overflow"),
        ({"output_schema": {"type": "string", "pattern": "(?=a)("}}, "model_bad_request"),
    ],
)
def test_a_request_that_cannot_be_served(engine, options, code):
    with pytest.raises(ModelError) as raised:
        ask(engine, CAPITAL, **options)
    assert raised.value.code == code


def test_a_template_with_no_system_role_and_a_configuration_that_names_a_kernel(
    weights, tmp_path, monkeypatch
):
    monkeypatch.setattr("kernels.get_kernel", lambda *a, **k: pytest.fail("a kernel was fetched"))
    monkeypatch.setattr(
        "transformers.integrations.hub_kernels.get_kernel", lambda *a, **k: pytest.fail("fetched")
    )
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('No system role') }}"
        "{% endif %}{{ m.content }}{% endfor %}"
    )
    config = {"num_hidden_layers": 1, "attn_implementation": "someone/kernel"}
    engine = load(
        altered(weights, tmp_path / "m", config=config, tokenizer_config={"chat_template": template})
    )
    steps = ask(engine, "Hi", system="Be brief.", max_tokens=1)[1]
    assert steps[-1].tokens.input == len(engine._tokenizer.encode("Be brief.\n\nHi"))


class Verdict(BaseModel):
    city: Literal["Paris", "Lima"]


def test_inline_it_serves_in_a_chain_and_is_loaded_once(weights, monkeypatch):
    loads, real_load = [], Hosting.load
    monkeypatch.setattr(Hosting, "load", lambda self: loads.append(self.name) or real_load(self))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    name = f"local:{HUB_ID}"
    chain = [Model(name, context_window=16), Model(name, max_tokens=30)]  # no request fits the first
    with TestApp(App(Agent("typed", output=Verdict, model=chain), Agent("plain"), model=name)) as client:
        run = client.run(CAPITAL)
        assert isinstance(run.output, Verdict)
        assert "model.failed" in {event.type for event in run.events()}
        assert "Paris" in client.run(CAPITAL, entry="plain").output
    assert loads == [name]
