import re

import pytest
from pydantic import BaseModel, SecretStr

from loopledger.engine import CallFailed, Loop, stop
from loopledger.events.errors import ValueRefused
from loopledger.events.values.masking import Secrets
from loopledger.events.values.split_secrets import StreamMasker

from ..phases import Out, doing

KEY = "sk-test-0123456789/abcdef"


class Login(BaseModel):
    password: SecretStr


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


def stored(ledger, run):
    return str([event.stored() for event in ledger.events(run.id)])


def send(*args, **kwargs):
    return "sent"


def sign_in(user, password):
    return "in"


@pytest.mark.parametrize(
    "call",
    [
        lambda ctx: ctx.call(send, "postgresql://shop:hunter2@db/shop"),
        lambda ctx: ctx.call(send, "host=db user=shop password=hunter2"),
        lambda ctx: ctx.call(send, "https://shop.example/items?page=2&api_key=hunter2"),
        lambda ctx: ctx.call(send, headers={"Authorization": "Bearer hunter2"}),
        lambda ctx: ctx.call(send, headers=[("X-Api-Key", "hunter2")]),
        lambda ctx: ctx.call(send, "curl -H 'Authorization: Bearer hunter2' https://shop.example"),
        lambda ctx: ctx.call(send, api_key="hunter2"),
        lambda ctx: ctx.call(send, {"settings": {"clientSecret": "hunter2"}}),
        lambda ctx: ctx.call(send, token="tok0123456789abc"),
        lambda ctx: ctx.call(sign_in, "shop", "hunter2"),
    ],
)
def test_whatever_stands_as_a_credential_among_the_arguments_is_masked(ledger, call):
    run = ledger.run(doing(call))
    assert "<secret:" in stored(ledger, run) and ledger.replay(doing(call), run.id).ok


@pytest.mark.parametrize(
    ("name", "value"),
    [("DB_PASSWORD", "hunter2"), ("DATABASE_URL", "postgres://u:hunter2@h/d"), ("TOKEN", "hunter2\n")],
)
def test_a_key_in_a_calls_output_stays_hidden_from_the_phase(ledger, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert ledger.run(doing(lambda ctx: ctx.call(lambda: "it is hunter2"))).state.out == f"it is <secret:{name}>"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PARTITION_KEY", "customer_region"),
        ("S3_KEY", "orders/2026/part-0001.csv"),
        ("SORT_KEY", "createdAtTimestamp"),
        ("TOKEN_URL", "https://login.example/oauth2/token"),
        ("MAX_TOKENS", "100000"),
        ("POSTGRES_PASSWORD", "postgres"),
    ],
)
def test_data_that_is_no_secret_is_never_changed(ledger, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    run = ledger.run(doing(lambda ctx: ctx.call(lambda key, token: {key: [key, token]}, value, token="word")))
    assert run.state.out == {value: [value, "word"]} and "<secret:" not in stored(ledger, run)


def test_a_plain_word_is_masked_only_where_it_stands_as_a_credential(ledger):
    def log_in(password):
        return {"role": "admin", "password": password.get_secret_value()}

    loop = doing(lambda ctx: [value == "admin" for value in ctx.call(log_in, SecretStr("admin")).values()])
    run = ledger.run(loop)
    assert run.state.out == [True, True] and ledger.replay(loop, run.id).ok
    assert "{'role': 'admin', 'password': '<secret:password>'}" in stored(ledger, run)


def test_a_phase_gets_the_true_value_of_a_secret_that_it_supplied(ledger):
    def work(ctx):
        link = ctx.call(lambda api_key: f"https://shop.example/?k={api_key}", "hunter2")
        ctx.ask("Go on?")
        return link.endswith("=hunter2")

    ledger.run(doing(work), id="a")
    ledger.answer("a", "yes")
    assert ledger.resume(doing(work), "a").state.out is True


def test_a_token_that_a_call_gave_can_be_used_and_kept(ledger):
    def work(ctx):
        token = ctx.call(lambda: {"access_token": "t0k3n9f8e7d6c5b4"})["access_token"]
        return [ctx.call(lambda access_token: len(access_token), token), token]

    assert ledger.run(doing(work)).state.out == [16, "t0k3n9f8e7d6c5b4"]


def test_a_secretstr_that_was_seen_before_a_resume_is_still_masked(ledger):
    loop = Loop("twice", state=Out, stop=[stop.max_iterations(2)])

    @loop.phase
    def act(state, ctx):
        if ctx.iteration == 1:
            return {"out": ctx.call(send, ctx.deps["token"])}
        return {"out": ctx.call(lambda: f"you are {ctx.deps['token'].get_secret_value()}")}

    ledger.run(loop, id="a", steps=1, deps={"token": SecretStr("hunter2")})
    assert ledger.resume(loop, "a", deps={"token": SecretStr("hunter2")}).state.out.startswith("you are <secret:")


@pytest.mark.parametrize(
    "name, text", [("first_pass", "Draft-2b."), ("cookie", "chocolate chip"), ("secret", "The butler did it")]
)
def test_prose_under_a_name_that_is_also_a_word_is_data(ledger, name, text):
    loop = doing(lambda ctx: ctx.call(lambda given: given[name] + "!", {name: text}))
    assert ledger.run(loop, id="a").state.out == text + "!"


@pytest.mark.parametrize("out", [{"api_key": "sk-abcDEF1234567890xyzQ"}, "postgres://bob:Zx81kq0PqLm@db/x"])
def test_a_credential_stays_out_of_initial_states_and_questions(ledger, out):
    with pytest.raises(ValueRefused, match="holds a secret"):
        ledger.run(doing(lambda ctx: 1), {"out": out})
    with pytest.raises(CallFailed, match="holds a secret"):
        ledger.run(doing(lambda ctx: ctx.child(doing(lambda ctx: 1), {"out": out}).id), id="a")
    asking = ledger.run(doing(lambda ctx: ctx.ask("Go on?", bool, data=out)), id="b")
    assert "<secret:" in str(asking.question.data)
    assert not re.search("abcDEF|Zx81kq", str([list(ledger.events(run.id)) for run in ledger.list()]))


def test_a_child_masks_what_its_caller_knows(ledger):
    key = "sk-abcDEF1234567890xyzQ"
    helper = doing(lambda ctx: ctx.call(lambda: f"it is {key}"))
    loop = doing(lambda ctx: [ctx.call(lambda api_key: 1, key), ctx.child(helper, {}).state.out])
    assert ledger.run(loop).state.out == [1, "it is <secret:api_key>"]


def test_a_split_secret_is_masked_across_a_chunk_of_another_shape():
    secrets = Secrets(empty=True)
    secrets.add("sk-abcDEF1234567890xyzQ", "KEY")
    masker = StreamMasker(secrets)
    chunks = [{"delta": "sk-"}, {"ping": 1}, {"delta": "abcDEF12345"}, {"delta": "67890xyzQ."}]
    shown = [each for chunk in chunks for each in masker.add(chunk)] + masker.finish()
    assert "".join(each.get("delta", "") for each in shown) == "sk-<secret:KEY>."
