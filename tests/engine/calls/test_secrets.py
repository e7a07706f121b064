from typing import Any

import pytest
from pydantic import BaseModel, SecretStr

from loopledger.engine import CallFailed, Loop, stop
from loopledger.events.errors import ValueRefused

KEY = "sk-test-0123456789/abcdef"


class Out(BaseModel):
    out: Any = None


class Login(BaseModel):
    password: SecretStr


def doing(work):
    loop = Loop("secret", state=Out, stop=[stop.max_iterations(1)])

    @loop.phase
    def act(state, ctx):
        return {"out": work(ctx)}

    return loop


@pytest.fixture(autouse=True)
def nothing_leaks(tmp_path, monkeypatch, ledger):
    monkeypatch.setenv("SERVICE_API_KEY", KEY)
    yield
    for path in tmp_path.iterdir():
        assert b"0123456789" not in path.read_bytes() and b"hunter2" not in path.read_bytes()


def test_a_key_is_masked_in_arguments_results_and_memories_and_replay_survives_its_rotation(ledger, monkeypatch):
    def echo(headers) -> tuple[str, bytes]:
        return headers["auth"], headers["auth"].encode()

    def using(key):
        return doing(lambda ctx: ctx.remember(f"used {key}") and ctx.call(echo, {"auth": f"Bearer {key}"}))

    run = ledger.run(using(KEY))
    assert run.state.out == ("Bearer <secret:SERVICE_API_KEY>", b"Bearer <secret:SERVICE_API_KEY>")
    monkeypatch.setenv("SERVICE_API_KEY", "sk-rotated-since-then")
    assert ledger.replay(using("sk-rotated-since-then"), run.id).ok


def test_a_secretstr_reaches_the_function_and_is_recorded_by_name(ledger):
    def log_in(token, login):
        return f"{token.get_secret_value()} has {len(login.password.get_secret_value())}"

    def using(secret):
        return doing(lambda ctx: ctx.call(log_in, SecretStr(secret), login=Login(password=secret + "!")))

    run = ledger.run(using("hunter2"))
    assert run.state.out == "<secret:token> has 8"
    assert ledger.replay(using("rotated"), run.id).ok


def test_tracebacks_are_masked(ledger):
    def refuse(token):
        raise PermissionError(f"bad key {KEY.replace('/', '%2F')} or {token.get_secret_value()}")

    with pytest.raises(CallFailed):
        ledger.run(doing(lambda ctx: ctx.call(refuse, SecretStr("hunter2"))), id="a")
    assert "bad key <secret:SERVICE_API_KEY> or <secret:token>" in ledger.get("a").error.traceback


@pytest.mark.parametrize("value", [[f"key={KEY}"], SecretStr("hunter2")])
def test_a_secret_in_the_state_is_refused(ledger, value):
    with pytest.raises(ValueRefused, match=r"state\.out.*secret"):
        ledger.run(doing(lambda ctx: value))
    with pytest.raises(ValueRefused, match=r"state\.out.*secret"):
        ledger.run(doing(lambda ctx: None), Out(out=value))
