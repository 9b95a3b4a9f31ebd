"""Helpers that the tests share. `apps/` holds the apps and servers that they run."""
