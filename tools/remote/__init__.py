"""The base of MCP and OpenAPI tools. `source` turns a remote source's `listings` into `Tool` objects.

`schema_signature` validates their arguments, and `credentials` holds the secrets that a server is sent.
"""
