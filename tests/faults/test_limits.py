"""Past a limit comes a quick and clear refusal. Each case runs in a process with capped memory and processor time."""

import io
import os
import resource
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, LedgerError, Loop, effect, stop
from loopledger.events.values.delta import patch
from loopledger.events.values.tree import decode
from loopledger.events.values.untagged import jsonable
from loopledger.tools import export_run, import_run
from loopledger.tools.cli import main

from .processes import in_child

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")

SPARE_MEMORY, SECONDS = 600 * 2**20, 20
PUZZLE = "039250040458000912100049005003006200000708100000592400000120809020904630910083504"
REFINE = ["run", "refine", "--generate", "true", "--refine", "true", "--check", "true"]
TASKS = 'command = "true"\ntasks = "{}"\n[components]\na = ["x", "y"]\n[start]\na = "x"\n'


def capped(work, memory=SPARE_MEMORY):
    """What `work` returns, or the message of its LedgerError. Any other error, or a cap, fails the test."""

    def child():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + memory,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS,) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (SPARE_MEMORY,) * 2)
        try:
            return work()
        except LedgerError as error:
            return str(error)

    return in_child(child)


class Endless(io.RawIOBase):
    """A pipe whose writer never stops."""

    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = b"y" * len(buffer)
        return len(buffer)


def command(*words):
    sys.stdin = io.TextIOWrapper(io.BufferedReader(Endless()))
    with redirect_stderr(io.StringIO()) as errors:
        return main(words), " ".join(errors.getvalue().split())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOOPLEDGER_DB", raising=False)
    Path("mine.py").write_text(
        "from typing import Any\nfrom pydantic import BaseModel\nfrom loopledger.engine import Loop\n"
        "class State(BaseModel):\n    held: Any = None\n"
        "loop = Loop('mine', state=State, config={'interactive': True})\n"
        "@loop.phase\ndef ask(state, ctx):\n    ctx.ask('Well?')\n"
    )
    with open("huge", "wb") as sparse:
        sparse.truncate(2**33)
    Path("huge.toml").write_text(TASKS.format("huge"))


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (["run", "mine.py:loop", "huge"], "huge is larger than 16 MB"),
        (["run", "mine.py:loop", "-"], "standard input is larger than 16 MB"),
        (["run", "grasp", "huge"], "huge is larger than 8 MB"),
        (["run", "grasp", "-"], "standard input is larger than 8 MB"),
        ([*REFINE, "huge"], "huge is larger than 16 MB"),
        ([*REFINE, "--task", "a", "--draft", "-"], "standard input is larger than 16 MB"),
        (["run", "spearpoint", "huge"], "huge is larger than 1 MB"),
        (["run", "spearpoint", "huge.toml"], "huge is larger than 16 MB"),
        (["import", "huge"], "this is not the header"),
        (["import", "-"], "this is not the header"),
    ],
)
def test_a_huge_or_endless_input_is_refused_before_a_ledger_is_made(words, limit):
    status, said = capped(lambda: command(*words))
    assert status == 2 and limit in said
    assert not os.path.exists("loopledger.db")


def test_an_endless_typed_answer_leaves_the_run_waiting():
    status, said = capped(lambda: command("run", "mine.py:loop", "--id", "a"))
    assert status == 2 and "1 MB at most" in said
    with Ledger("loopledger.db") as ledger:
        assert ledger.get("a").status == "waiting"


def nested_text(levels):
    return "[" * levels + "]" * levels


SMALL_BUT_COSTLY = {
    "deep state": (["mine.py:loop"], "a.json", f'{{"held": {nested_text(101)}}}', "100 levels"),
    "deeper state": (["mine.py:loop"], "a.json", nested_text(10**6), "100 levels"),
    "long number": (["mine.py:loop"], "a.json", f'{{"held": {"9" * 10**6}}}', "digits"),
    "deep puzzle": (["grasp"], "a.json", nested_text(10**6), "nested too deeply"),
    "long line": (["grasp"], "a.txt", "-" * 10**6 + "1", "longer than 2,000 characters"),
    "late fault": (["grasp"], "a.txt", (PUZZLE[:9] + "\n") * 18_001, "has 1 rows"),
    "deep settings": (["spearpoint"], "a.toml", f"a = {nested_text(10**5)}", "100 levels"),
    "long key": (["spearpoint"], "a.toml", "a." * 10**5 + "a = 1", "100 levels"),
    "long setting": (["spearpoint"], "a.toml", f"a = {'9' * 10**5}", "digits"),
    "deep task": (["spearpoint"], "tasks.jsonl", f'{{"a": {nested_text(101)}}}', "100 levels"),
    "deeper task": (["spearpoint"], "tasks.jsonl", nested_text(10**6), "100 levels"),
    "wide tasks": (
        ["spearpoint"],
        "tasks.csv",
        ",".join(f"c{n}" for n in range(10**4)) + ("\na" + "," * 9999) * 1500,
        "64 MB",
    ),
}


@pytest.mark.parametrize("case", SMALL_BUT_COSTLY)
def test_a_small_file_that_would_cost_much_is_refused(case):
    loop, name, content, limit = SMALL_BUT_COSTLY[case]
    Path(name).write_text(content)
    if name.startswith("tasks"):
        Path("a.toml").write_text(TASKS.format(name))
    status, said = capped(lambda: command("run", *loop, "a.toml" if name.startswith("tasks") else name))
    assert status == 2 and limit in said and len(said) < 1000


def test_a_screenshot_of_too_many_pixels_is_refused():
    image = pytest.importorskip("PIL.Image")
    from loopledger.loops.refine.web.visual import read_image

    image.new("1", (8000, 8000)).save("wide.png")
    assert "40 million pixels" in capped(lambda: read_image("wide.png"))


class State(BaseModel):
    held: Any = None


def give(way, value):
    """Hand a value to a run in one way. Gives the run's status, if that is read back and exported whole."""
    loop = Loop("limits", state=State, stop=[stop.max_iterations(2)])

    @loop.phase
    def take(state, ctx):
        match way if ctx.iteration == 1 else None:
            case "change":
                return {"held": value}
            case "argument":
                ctx.call(bool, value)
            case "result":
                ctx.call(effect(lambda: value, returns=Any | None))
            case "candidate":
                ctx.observe(score=1, candidate=value)
            case "memory":
                ctx.remember("a", data=value)
            case "answer":
                ctx.ask("Well?", Any)
        return None

    with Ledger(":memory:") as ledger:
        ledger.run(loop, State(held=value if way == "initial" else None), id="a", steps=1)
        if way == "answer":
            ledger.answer("a", value)
        if way == "fork":
            ledger.fork("a", "b", at=1, state={"held": value})
        run = ledger.resume(loop, "b" if way == "fork" else "a")
        assert ledger.verify(run.id).ok and ledger.replay(loop, run.id).ok
        jsonable(ledger.get(run.id).state)
        export_run(ledger, run.id, "a.jsonl")
        import_run(":memory:", "a.jsonl")
        return run.status


def nested(levels, wrap=lambda inner: [inner]):
    value = 1
    for _ in range(levels):
        value = wrap(value)
    return value


WAYS = ["initial", "change", "argument", "result", "candidate", "memory", "answer", "fork"]


@pytest.mark.parametrize("way", WAYS)
def test_nesting_is_kept_up_to_the_limit_and_refused_past_it(way):
    cycle = []
    cycle.append(cycle)
    deepest = 99 if way == "memory" else 100  # the memory itself is a level
    kept = [nested(deepest), nested(deepest, lambda inner: {"a": inner})]
    if way not in ("memory", "answer"):
        kept += [nested(100, lambda inner: (inner,)), nested(50, lambda inner: {1: inner})]
    assert capped(lambda: [give(way, value) for value in kept]) == ["finished"] * len(kept)
    for value in (nested(101), nested(5000), cycle):
        assert "100 levels" in capped(lambda value=value: give(way, value))


@pytest.mark.parametrize("way", WAYS)
def test_an_event_over_64_mb_is_refused(way):
    # orjson reserves 16 times a text's length, and touches little of it.
    assert "64 MB" in capped(lambda: give(way, "x" * 2**26), memory=3 * 2**30)


@pytest.mark.parametrize("words", [["run", "mine.py:loop", "--id"], ["show"], ["fork", "a" * 200, "--id"]])
def test_an_id_may_have_200_characters(words):
    with Ledger("loopledger.db") as ledger:
        loop = Loop("limits", state=State)
        loop.phase(give)
        ledger.start(loop, id="a" * 200)
    for length in (201, 10**6):
        status, said = capped(lambda length=length: command(*words, "b" * length))
        assert status == 2 and "200 characters" in said and len(said) < 300


@pytest.mark.parametrize(
    "tag",
    [
        {"$array": ["<U99999999", [2], ["a", "b"]]},
        {"$array": ["<U9999", [1], [["a"] * 10**5]]},
        {"$array": ["<U0", [10**5 + 1], ["a" * 10**5, *[""] * 10**5]]},
        {"$array": ["<f8", [10**9, 0], []]},
        {"$scalar": ["<U99999999", "a"]},
        {"$decimal": "1e999999999"},
        {"$text": "[" * 10**5},
    ],
    ids=lambda tag: str(tag)[:30],
)
def test_a_small_tag_cannot_stand_for_a_huge_value(tag):
    assert "cannot be read back" in capped(lambda: jsonable(decode(tag)))


@pytest.mark.parametrize(
    ("old", "parts"),
    [
        ("ab", [[0, 2], [0, 2]]),
        (["a", "b"], [[0, 2], [1, 2]]),
        ([["a"]], [{"at": 0, "edit": {"$parts": [[0, 1]]}}] * 2),
        ([["a"]], [[0, 1], {"at": -1, "edit": {"$parts": [[0, 1]]}}]),
    ],
)
def test_a_stored_change_cannot_double_a_value(old, parts):
    assert "does not fit" in capped(lambda: patch(old, {"$parts": parts}))
