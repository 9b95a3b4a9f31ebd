"""What the commands print: tables, event lines, the task tree, the waterfall and the outcome of a run."""
