"""Masking in a running app. The model is scripted."""

import logging
import re

from triga import Agent, ContextStrategy, Redaction, call, tool
from triga.testing import ScriptedModel


def test_a_model_sees_placeholders_and_tools_and_users_get_the_values(start):
    shown, sent = [], []

    @tool(effect="read", polls=True)
    def customer(phone: int) -> dict:
        return {
            "phone": str(phone),
            "email": "ann@example.com",
            "maiden_name": "Quixley",
            "notes": "words " * 60,
        }

    def send(to: str, text: str) -> str:
        sent.append((to, text))
        return f"Sent {text} to {to}"

    def reply(prompt):
        shown.extend(prompt.messages)
        if prompt.turn <= 6:
            return call("customer", phone=re.search("<phone_.*?>", prompt.text)[0])
        found = prompt.results[-1]
        return (
            call("send", to=found["email"], text=f"Dear {found['maiden_name']}")
            if prompt.turn == 7
            else found
        )

    def summarise(prompt):
        shown.append(prompt.text)
        return " ".join(sorted(set(re.findall("<.*?>", prompt.text))))

    agent = Agent("a", tools=[customer, send], context=ContextStrategy(tokens=900))
    redaction = Redaction(fields=["maiden_name"], towards_model=True)
    run = start(agent, model=ScriptedModel(reply, summariser=summarise), redaction=redaction).run(
        "Write to 13800138000"
    )

    assert (sent, run.output) == (
        [("ann@example.com", "Dear Quixley")],
        "Sent Dear Quixley to ann@example.com",
    )
    assert any("left out" in text for text in shown)
    assert not re.search("13800138000|ann@|Quixley", " ".join(shown))


def test_a_title_does_not_end_within_a_number(start):
    run = start(Agent("a"), model=ScriptedModel("Done")).run("word " * 21 + "5555 5555 5555 4444")
    assert run.to_dict()["title"] == " ".join(["word"] * 21)


def test_two_apps_in_one_process_each_redact_their_own_logs(start, caplog):
    @tool
    def note() -> None:
        logging.getLogger("shop").warning("red-1 blue-2")

    def app(pattern):
        model = ScriptedModel(call("note"), "Done")
        return start(Agent("a", tools=[note]), model=model, redaction=Redaction(patterns=[pattern]))

    for client in [app(r"red-\d"), app(r"blue-\d")]:
        client.run("Go")
    logging.getLogger("triga").warning("red-1 blue-2")
    said = [message for message in caplog.messages if "red" in message]
    assert said == ["[redacted] blue-2", "red-1 [redacted]", "[redacted] [redacted]"]
