"""A run in other formats: JSON Lines that another ledger imports, CSV, and OpenTelemetry spans."""
