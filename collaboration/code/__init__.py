"""Code mode: runs the program that a model wrote, as a workflow whose steps are its tool calls."""
