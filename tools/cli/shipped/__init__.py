"""The `run` command of each loop that ships. `running.py` says what such a module holds."""

SHIPPED = ("grasp", "refine", "improve", "spearpoint")
