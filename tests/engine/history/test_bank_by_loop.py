from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop


class Seen(BaseModel):
    by_word: list[str] = []
    newest: list[str] = []
    tried: int = 0


def remembering(name):
    loop = Loop(name, state=Seen, stop=[stop.max_iterations(1)])

    @loop.phase
    def look(state, ctx):
        ctx.remember(f"note of {name}", strategy="noting", success=True)
        by_word, newest = ([memory.text[8:] for memory in ctx.recall(query)] for query in ("note", ""))
        return {"by_word": by_word, "newest": newest, "tried": sum(t.tried for t in ctx.success_rates().values())}

    return loop


def test_with_no_bank_named_a_run_recalls_only_its_own_loop(where):
    with Ledger(where) as ledger:
        ledger.run(remembering("poems"))
        ledger.start(remembering("taxes"), id="parent")
        ledger.fork("parent", "fork")
        assert ledger.resume(remembering("taxes"), "fork").state == Seen()
        ledger.rebuild()
        run = ledger.run(remembering("taxes"))
        assert (run.bank, run.state) == ("default", Seen(by_word=["taxes"], newest=["taxes"], tried=1))
        assert len(ledger.bank().list()) == ledger.run(remembering("all"), bank="default").state.tried == 3
