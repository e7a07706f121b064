"""The `run` command of each loop that ships. `cli/jobs.py` says what such a module holds."""
