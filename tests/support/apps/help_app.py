"""The app for the command line's tests of sessions, questions, fallback, compaction and memory."""

from triga import Agent, App, ContextStrategy, Memory, ask_user, call, tool
from triga.errors import ModelError
from triga.testing import ScriptedModel


def outage(prompt):
    raise ModelError("The model is \x1b[2Jdown.", code="model_unavailable")


def down(address):
    model = ScriptedModel(outage)
    model.address = address
    return model


def canned(prompt):
    return "Try later."


@tool(effect="read", polls=True)
def page() -> str:
    """Read a page."""
    return "word " * 120


def lengths(texts):
    return [[len(text), 1] for text in texts]


def question(text):
    return call("ask_user", question=text)


app = App(
    Agent("chat", tools=[Memory(embedder=lengths)]),
    Agent("asker", tools=[ask_user]),
    Agent("ruled", model=[down("one"), canned]),
    Agent("manned", model=[down("two"), "person"]),
    Agent(
        "reader", tools=[page], context=ContextStrategy(tokens=1000, model=ScriptedModel(summariser="Pages."))
    ),
    model=ScriptedModel(
        chat=[
            lambda prompt: call("remember", fact=prompt.text),
            lambda prompt: f"First: {prompt.messages[0]}",
        ],
        asker=[
            [question("Which \x1b[2Jcity?"), question("How many?")],
            question("Sure?"),
            lambda prompt: " / ".join(prompt.messages[index] for index in (2, 3, 5)),
        ],
        reader=[*[call("page")] * 8, "Read."],
    ),
)
