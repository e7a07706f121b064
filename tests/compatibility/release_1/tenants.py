"""Calls that differ only in a credential, which the release stored in clear.

`tenants.jsonl` is what `python tenants.py` wrote under the release: a run that waits in its second iteration.
"""

from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, effect, stop
from loopledger.tools import export_run

KEYS = {"sk-dummy-7Hq2Lm9Xc4Vb1Nz8": "first", "sk-dummy-3Rt6Yw0Pk5Jd8Fs2": "second"}
made = []


class Found(BaseModel):
    results: list[str] = []


def balance(api_key: str) -> str:
    made.append(api_key)
    return KEYS[api_key]


def schema(url: str) -> str:
    made.append(url)
    return next(name for key, name in KEYS.items() if key in url)


loop = Loop("tenants", state=Found, stop=[stop.max_iterations(2)])
cached = effect(schema, name="schema", cost=1.0, cache=True)


@loop.phase
def look(state, ctx):
    keys = list(KEYS) if ctx.iteration == 1 else list(KEYS)[::-1]
    found = [ctx.call(effect(balance, cost=1.0), api_key=key) for key in keys]
    if ctx.iteration == 2:
        ctx.ask("Go on?", bool)
    found += [ctx.call(cached, f"postgresql://app:{key}@db.example/shop") for key in keys]
    return {"results": state.results + found}


if __name__ == "__main__":
    with Ledger(":memory:") as ledger:
        ledger.run(loop, Found(), id="tenants")
        export_run(ledger, "tenants", "tenants.jsonl")
