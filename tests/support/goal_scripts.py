"""A scripted model that makes the calls that its goal lists, and tools that keep what reached them."""

import json

import httpx

from triga import Context, ToolError, call, tool


def use(name, /, **arguments):
    return [[name, arguments]]


def goal(*turns):
    """Each turn is a `use`, or a sum of them."""
    return json.dumps(turns)


def obey(prompt):
    turns = json.JSONDecoder().raw_decode(prompt.text.rpartition("Your task: ")[2])[0]
    if prompt.turn > len(turns):
        return json.dumps(prompt.results)
    return [call(name, **arguments) for name, arguments in turns[prompt.turn - 1]]


def results(run):
    return json.loads(run.wait().output)


def codes(run):
    return [each.error and each.error.code for task in run.tasks() for each in task.calls]


def http(client):
    """An HTTP client with the same credentials."""
    headers = {"Authorization": f"Bearer {client._client._token}"}
    return httpx.Client(base_url=client.url, headers=headers, trust_env=False)


class Bank:
    def __init__(self):
        self.paid, self.queries = [], []

    def pay(self, **options):
        @tool(**options)
        def pay(amount: float, to: str = "shop") -> str:
            self.paid.append((amount, to))
            return "paid"

        return pay

    def query(self, **options):
        @tool(effect="read", **options)
        def query(ctx: Context, sql: str = "") -> object:
            self.queries.append(sql)
            if sql.startswith("bad"):
                raise ToolError("The database is down.")
            return ctx.data_scope or "rows"

        return query
