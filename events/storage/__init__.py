"""What the engine needs of a database, and the two databases that provide it."""
