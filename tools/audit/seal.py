"""A seal: the last event of every run in a ledger, in a file that is kept elsewhere."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from ...engine import BadInput, Tombstone
from ...engine.records import Records, check_id

Head = tuple[Annotated[int, Field(gt=0, lt=2**62)], Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]]


class Seal(BaseModel):
    seal: Literal[1]  # the version of this format
    at: datetime
    runs: dict[str, Head]  # the seq and the hash of each run's last event
    tombstones: dict[str, Head]

    def text(self) -> str:
        """A run a line, so that `diff` can compare two seals."""

        def lines(heads: dict[str, Head]) -> str:
            return ",".join(f"\n{json.dumps(id)}: {json.dumps(head)}" for id, head in heads.items())

        top = f'"seal": 1, "at": "{self.at.isoformat(timespec="seconds")}"'
        return f'{{{top}, "runs": {{{lines(self.runs)}\n}}, "tombstones": {{{lines(self.tombstones)}\n}}}}\n'

    def problem(self, records: Records, id: str) -> tuple[int, str] | None:
        """The seq from which what is stored under this id is not what was sealed, and why. The chain is not checked."""
        if (sealed := self.runs.get(id) or self.tombstones.get(id)) is None or records.hash_at(id, sealed[0]) == sealed:
            return None
        now = records.hash_at(id)
        if id in self.tombstones:
            return 1, f"its tombstone was {'rewritten' if now else 'removed'} since the seal"
        return _difference(sealed, now) if now else (1, "it was removed since the seal, and left no tombstone")

    def problem_before(self, erased: Tombstone) -> tuple[int, str] | None:
        """What a tombstone shows to have been done to the run before it was erased."""
        sealed, last = self.runs.get(erased.id), (erased.seq, erased.head)
        return None if sealed in (None, last) or erased.seq > sealed[0] else _difference(sealed, last)


def _difference(sealed: Head, now: Head) -> tuple[int, str]:
    if now[0] < sealed[0]:
        return now[0] + 1, f"it was shortened since the seal, from {sealed[0]:,} events to {now[0]:,}"
    return sealed[0], "it was rewritten since the seal, at this event or before it"


def make_seal(records: Records) -> Seal:
    """Runs may be going meanwhile. One that is erased meanwhile is sealed as its tombstone."""
    at = datetime.now(UTC)
    runs = {id: head for id in records.ids() if (head := records.hash_at(id))}
    tombstones = {id: head for id in sorted(records.erased_ids()) if (head := records.hash_at(id))}
    runs = {id: head for id, head in runs.items() if id not in tombstones}
    try:
        return Seal(seal=1, at=at, runs=runs, tombstones=tombstones)
    except ValidationError:
        raise BadInput(f"{records.location} is damaged. `loopledger verify` says where.") from None


def read_seal(path: str) -> Seal:
    try:
        seal = Seal.model_validate(json.loads(Path(path).expanduser().read_bytes()))
    except OSError as error:
        raise BadInput(f"cannot read the seal {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise BadInput(
            f"{path} is not a whole seal, or a newer loopledger wrote it. Give the file that `loopledger seal` wrote."
        ) from None
    for id in [*seal.runs, *seal.tombstones]:
        check_id(id)
    return seal
