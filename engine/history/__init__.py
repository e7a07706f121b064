"""Reading runs back: loading, listing, verifying, replaying and forking them, and the bank's queries."""
