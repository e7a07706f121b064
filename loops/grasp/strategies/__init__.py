"""The shipped deductions. Each takes a board and yields every move that it forces, with a sentence that says why."""
