"""Other libraries on the engine."""
