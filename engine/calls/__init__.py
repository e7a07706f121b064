"""A call's identity, its terms, whether it may start, and its making."""
