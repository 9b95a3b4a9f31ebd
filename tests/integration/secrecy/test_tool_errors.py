"""Secrets are taken out of a tool's errors. The model is scripted."""

from support.goal_scripts import goal, results, use

from triga import Agent, tool


def test_an_error_that_a_tool_returns_is_cleaned_and_its_data_is_not(start, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "c7f1a9e3b5d2c8f4")
    monkeypatch.setenv("PGPASSWORD", "postgres")
    link = "https://crm.example/a?api_key=hunter2"
    returned = [f"Request failed: {link}", {"error": link}, [OSError(link)], {"env": "T=c7f1a9e3b5d2c8f4"}]
    returned += [
        {"ok": False, "message": link},
        [{"errors": [{"text": link}]}],
        f"Max retries exceeded: {link}",
    ]
    kept = [f"Failed payments, with 0 errors: {link}", {"ok": True, "message": link, "of": "postgres r2d2"}]

    @tool(effect="read")
    def fetch(number: int) -> object:
        return [*returned, *kept][number]

    run = start(Agent("a", tools=[fetch])).run(goal(*(use("fetch", number=n) for n in range(9))))
    *cleaned, first, second = results(run)
    assert all(
        "[credential]" in each and "hunter2" not in each and "c7f1" not in each for each in map(str, cleaned)
    )
    assert [first, second] == kept
