import pytest
from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, stop


class Nothing(BaseModel):
    pass


def look_up() -> str:
    raise KeyError("missing")


def test_a_recorded_traceback_begins_in_the_users_code(ledger):
    loop = Loop("failing", state=Nothing, stop=[stop.max_iterations(1)])

    @loop.phase
    def fetch(state, ctx):
        with pytest.raises(CallFailed):
            ctx.call(look_up)
        raise ValueError("in the phase")

    with pytest.raises(Exception, match="in the phase"):
        ledger.run(loop, Nothing(), id="a")
    traces = [event.error.traceback for event in ledger.events("a") if event.kind in ("call_finished", "failed")]
    first_frames = [trace.splitlines()[1] for trace in traces]
    assert [frame.rpartition(" in ")[2] for frame in first_frames] == ["look_up", "fetch"]
    assert all(__file__ in frame for frame in first_frames)
