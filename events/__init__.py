"""What happened, and where it is kept: the kinds of event, the hash chain, stored values and the databases."""
