"""JSON Schema for tool arguments. `conform` repairs a model's values to fit a schema.

`normalize` simplifies remote schemas, using `keywords`, `references`, `discriminators` and `merging`.
`validator`, `unknown_keys` and `patterns` validate arguments against the result.
"""
