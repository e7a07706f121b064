"""An answer as a person types it, for `answer` and for an interactive run."""

import json
from contextlib import suppress

from ...engine import BadInput, Ledger, Run


def answer_as_typed(
    ledger: Ledger, run_id: str, typed: str, question: str | None, by: str | None = None, why: str = ""
) -> Run:
    """Answer with the JSON that was typed, or with the text itself where only that fits the question."""
    try:
        value = json.loads(typed)
    except (ValueError, RecursionError):
        value = typed
    try:
        return ledger.answer(run_id, value, question, by=by, why=why)
    except BadInput:
        if not isinstance(value, str):
            with suppress(BadInput):
                return ledger.answer(run_id, typed, question, by=by, why=why)
        raise
