"""Calls the tools of an MCP server or an OpenAPI document through a run."""

import json

from triga.testing import ScriptedModel, call

KEY = "hunter2-open-sesame"
# The goal is the list of calls to make.
MODEL = ScriptedModel(
    lambda prompt: [call(name, **args) for name, args in json.JSONDecoder().raw_decode(prompt.text)[0]],
    "Done",
)


def make(client, *calls, **options):
    run = client.run(json.dumps(calls), **options)
    return run, run.tasks()[0].calls


def one(client, tool, /, **args):
    return make(client, (tool, args))[1][0]
