"""A run as a web page: one file to keep, or served live with the rest of its ledger."""
