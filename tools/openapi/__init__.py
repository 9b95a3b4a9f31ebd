"""OpenAPI operations as tools. `api` is the entry point, and `document` parses the file.

`operations` turns each operation into a schema and a `Route`, using `paths`, `parameters`, `media` and
`swagger`. For a call, `request` builds an HTTP request from the route, and `sending` sends it.
"""
