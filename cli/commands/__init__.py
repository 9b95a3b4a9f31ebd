"""The commands. A command's docstring is its `--help` text, and `main.py` lists them in order.

Every module here is imported at each start. So that `--help` is quick, each imports only `options` and
`render.terminal` at its top, and the rest of Triga inside the functions that need it.
"""
