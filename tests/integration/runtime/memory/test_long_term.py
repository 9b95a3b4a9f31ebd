"""Each test runs on SQLite and on pgvector, as a user of its own."""

import re

import httpx
import pytest
from support.memory_client import forget, recall, remember

from triga import AsyncClient, Identity, NotFound
from triga.runtime.memory import long_term
from triga.runtime.schema.facts import Vector

# Model-written, before any of them was tried. No query shares a word with its fact.
QUERIES = {
    "I am allergic to peanuts.": "Which foods should the restaurant avoid?",
    "My daughter plays the violin.": "Does any child have musical hobbies?",
    "We own a golden retriever called Biscuit.": "What pets live at home?",
    "I drive an old Volvo estate.": "Which car needs insurance?",
    "I work night shifts as a nurse.": "What is their job in healthcare?",
}
DISTRACTORS = [
    "My favourite colour is green.",
    "The quarterly report is due on Friday.",
    "I prefer aisle seats on long flights.",
    "My brother lives in Toronto.",
    "I am learning Portuguese.",
    "The office printer is on the third floor.",
    "I run five kilometres every Sunday.",
    "Invoices should be sent as PDF.",
    "I use Linux on my laptop.",
    "Our wedding anniversary is in June.",
    "I dislike horror films.",
    "The mortgage is with a building society.",
    "I grow tulips on the balcony.",
    "Meetings before ten are unwelcome.",
    "I support Arsenal.",
]


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def texts(found):
    return [each["fact"] for each in found]


def test_a_fact_is_recalled_by_meaning_in_another_session_and_never_for_another_owner(memory_app):
    assert not any(words(fact) & words(query) for fact, query in QUERIES.items())
    ann = {"entry": "real", "user": "ann", "tenant": "acme"}
    memory_app.do([*map(remember, [*DISTRACTORS[:8], *QUERIES, *DISTRACTORS[8:]])], session="monday", **ann)
    asked = [*map(recall, QUERIES.values())]
    found = memory_app.do(asked, session="friday", **ann)
    assert [each[0]["fact"] for each in found] == list(QUERIES)

    for other in (ann | {"user": "bo"}, ann | {"tenant": "globex"}, ann | {"user": "acme", "tenant": "ann"}):
        own = f"This is {other['user']} of {other['tenant']}."
        _, refusal, *theirs = memory_app.do(
            remember(own), forget(found[0][0]["id"]), asked, session="monday", **other
        )
        assert "There is no fact" in refusal
        assert list(map(texts, theirs)) == [[own]] * len(QUERIES)
    assert memory_app.client.memories() == []
    with pytest.raises(NotFound):
        memory_app.client.delete_memory(found[0][0]["id"])
    assert memory_app.client.delete_all_memories() == 0
    assert memory_app.do(asked, **ann) == found


def test_the_model_cannot_name_an_owner(memory_app):
    memory_app.do(remember("a secret"), user="owner")
    [said] = memory_app.do(recall("a secret", user="owner"), user="other")
    assert "arguments are wrong" in said


def test_a_fact_told_twice_or_by_many_at_once_is_stored_once(memory_app):
    told = memory_app.do([remember("Tea, no sugar")] * 8, remember("  tea, NO\nsugar. "), user="twice")
    assert sorted(each["status"] for each in told) == ["already known"] * 8 + ["remembered"]
    [found] = memory_app.do(recall("tea,"), user="twice")
    assert [(each["id"], each["fact"]) for each in found] == [(told[-1]["id"], "Tea, no sugar")]


def test_a_repeated_call_neither_brings_back_a_deleted_fact_nor_fails_to_forget(memory_app):
    memories, owner = memory_app.store.memories, Identity(user="repeat")

    def add(key):
        return memory_app.call(
            memories.add(owner, "x", Vector("e/1", [1.0]), run_id="run_1", untrusted=None, key=key, most=5)
        )

    _, id = add("first")
    assert add("first") == ("added", id)
    assert [memory_app.call(memories.remove(owner, id, key)) for key in ("a", "a", "b")] == [
        True,
        True,
        False,
    ]
    assert add("first") == ("deleted", id)
    assert memory_app.call(memories.page(owner, None, 9)).items == []
    assert add("second")[0] == "added"


def test_a_forgotten_fact_is_gone_for_every_embedder(memory_app):
    old, _ = memory_app.do(remember("lives in Oslo"), remember("lives in Bergen"), user="mover")
    assert len(memory_app.do(recall("lives"), entry="letters", user="mover")[0]) == 2
    said, found = memory_app.do(forget(old["id"]), recall("Oslo"), user="mover")
    assert (said, texts(found)) == ("Forgotten.", ["lives in Bergen"])
    assert texts(memory_app.do(recall("Oslo"), entry="letters", user="mover")[0]) == ["lives in Bergen"]


@pytest.mark.parametrize("entry", ["letters", "chance"], ids=["of another size", "of the same size"])
def test_a_new_embedder_finds_the_old_facts_and_embeds_them_once(memory_app, entry):
    facts = [f"fact {'z' * n}" for n in range(1, 41)]
    memory_app.do([*map(remember, facts)], user=entry)

    def embeds_again(entry, user):
        run = memory_app.submit(recall(facts[2], limit=50), entry=entry, user=user).wait()
        [call] = run.tasks()[0].calls
        assert (len(call.result), call.result[0]["fact"], call.result[0]["score"]) == (40, facts[2], 1.0)
        return call.progress is not None

    assert [embeds_again(each, entry) for each in (entry, entry, "words")] == [True, False, False]


def test_scores_are_cosines_best_first(memory_app):
    memory_app.do([remember("red red red red"), remember("red hat"), remember("blue")], user="ranks")
    [found] = memory_app.do(recall("red", limit=2), user="ranks")
    assert [(each["fact"], each["score"]) for each in found] == [("red red red red", 1.0), ("red hat", 0.71)]
    [found] = memory_app.do(recall("123"), entry="letters", user="ranks")  # a vector of zeros
    assert [each["score"] for each in found] == [0, 0, 0]


def test_limits_and_odd_text(memory_app, monkeypatch):
    monkeypatch.setattr(long_term, "MAX_FACTS", 3)
    odd = "'; DROP TABLE triga_facts; -- %s :query é🙂\0x"
    blank, long, many, stray, _ = memory_app.do(
        remember(" \n"), remember("x" * 1001), recall("x", limit=51), forget("\0"), remember(odd), user="odd"
    )
    assert "has 0" in blank and "has 1,001" in long and "50" in many and "There is no fact" in stray
    told = memory_app.do(*(remember(f"{n}" * 1000) for n in range(6)), user="odd")
    assert sum("memory is full" in each for each in told) == 4
    again, found = memory_app.do(remember(odd), recall(odd), user="odd")
    assert (again["status"], found[0]["fact"], len(found)) == ("already known", odd.replace("\0", " "), 3)


async def test_listing_and_deleting_over_http(memory_app):
    run = memory_app.submit(*(remember(f"fact {n}") for n in range(5))).wait()
    listed = memory_app.client.memories()
    assert [(fact.text, fact.run_id) for fact in listed] == [(f"fact {n}", run.id) for n in range(4, -1, -1)]
    assert listed[0].created_at >= run._view.created_at

    token = memory_app.client._client._token
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(
        base_url=memory_app.url, headers=headers, trust_env=False, follow_redirects=True
    ) as http:
        first = http.get("/v1/memories", params={"limit": 3}).json()
        rest = http.get("/v1/memories", params={"limit": 3, "after": first["next"]}).json()
        assert [each["id"] for each in first["items"] + rest["items"]] == [fact.id for fact in listed]
        assert rest["next"] is None
        assert http.get("/v1/memories?after=x").status_code == 422
        assert [http.delete(f"/v1/memories{end}").status_code for end in ("", "/", "/%00")] == [422, 422, 404]

    memory_app.client.delete_memory(listed[0])
    for gone in (listed[0].id, ""):
        with pytest.raises(NotFound):
            memory_app.client.delete_memory(gone)
    async with AsyncClient(memory_app.url, token=token) as client:
        await client.delete_memory(listed[1].id)
        assert await client.memories(limit=2) == listed[2:4]
        assert await client.delete_all_memories() == 3
    assert memory_app.do(recall("fact")) == [[]]
