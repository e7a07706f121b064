"""Questions about recorded runs: how two differ, what other stop rules would have done, and a run's machine."""
