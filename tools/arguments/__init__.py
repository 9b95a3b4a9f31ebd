"""The arguments of tools that are Python functions.

`signature` reads a function, `schema` describes it to the model, and `binding` repairs and validates what the
model sends, with the pydantic validators that `validators` builds.
"""
