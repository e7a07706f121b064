"""Starts a new run that shares another's past."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...events.errors import BadInput, near
from ...events.models import Forked, Parent, Rule
from ...events.values.masking import Secrets, refuse_secret
from ...events.values.tree import decode
from ...events.values.untagged import jsonable
from ..execution.revision import new_overrides
from ..execution.schema_check import check_against, tree_of
from ..execution.start import checked_seed, new_uid
from ..journal import Journal, holding
from .reader import Reader


def fork(
    reader: Reader,
    run_id: str,
    new_id: str,
    at: int | None,
    stop: Sequence[Rule],
    state: Mapping[str, Any],
    seed: int | None,
) -> None:
    view = reader.load(run_id, at)
    if view.status == "finished" or view.ending:  # nothing follows an end, so the fork parts just before it
        view = reader.load(run_id, (view.closing_at or view.seq) - 1)
    schema = decode(view.definition.state_schema)
    if "$ref" in schema:  # a model that contains itself
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    changes = {name: tree_of(value, f"state.{name}") for name, value in state.items()}
    for name, tree in changes.items():
        if name not in view.state:
            raise BadInput(f"the state of run {run_id!r} has no field {name!r}.{near(name, list(view.state))}")
        refuse_secret(Secrets(), f"state.{name}", tree, view.state)
    check_against(schema | {"required": []}, jsonable(dict(state), infinity=float), "the fork's state")
    forked = Forked(
        uid=new_uid(),
        parent=Parent(run_id=view.id, uid=view.uid, seq=view.seq, hash=view.head.hex()),
        bypassed=[segment.run_id for segment in reader.segments(run_id) if segment.after >= view.seq],
        overrides=new_overrides(view, stop, view.definition.stop),
        changes=changes,
        seed=view.seed if seed is None else checked_seed(seed),
        tags=view.tags,
    )
    with holding(reader.log, new_id):
        if reader.exists(new_id):
            raise BadInput(f"there is already a run {new_id!r}. Choose another id for the fork.")
        Journal(reader.log, new_id, view).write(forked)
