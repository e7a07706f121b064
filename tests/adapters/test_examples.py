"""The examples, through the command line, in processes of their own."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from loopledger.engine import Ledger

from .frameworks import scripted

EXAMPLES = Path(__file__).parents[2] / "examples" / "agents"


def start(folder, server, *words):
    """With no server, it has no key either."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    environment |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"} if server else {}
    environment |= {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    return subprocess.Popen([sys.executable, "-m", "loopledger.tools.cli", *words], cwd=folder, env=environment)


def run(folder, server, name, state):
    (folder / "start.json").write_text(json.dumps(state))
    shutil.copy(EXAMPLES / name, folder)
    return start(folder, server, "run", f"{name}:loop", "start.json", "--id", "a")


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("dice_game.py", [("roll_dice", {}), ("get_player_name", {})]),
        ("weather.py", [("get_weather", {"city": "Bergen"})]),
    ],
)
def test_a_first_agent_survives_a_kill_and_replays_with_no_key(tmp_path, name, calls):
    with scripted(calls, "{}") as server:
        answer = server.answer
        server.answer = lambda request: "hang" if len(server.requests) == 2 else answer(request)
        with run(tmp_path, server, name, {"prompt": "Go"}) as first:
            while len(server.requests) < 2 and first.poll() is None:
                time.sleep(0.02)
            first.kill()
        assert start(tmp_path, server, "resume", "a").wait() == 0
    assert server.requests[2:] == [server.requests[1]]
    assert start(tmp_path, None, "replay", "a").wait() == 0


def test_a_chat_of_many_turns(tmp_path):
    with scripted("One", "Two", "Three") as server, Ledger(tmp_path / "loopledger.db") as ledger:
        server.answer = as_a_stream(server.answer)
        run(tmp_path, server, "long_chat.py", {}).wait()
        for text in ("a", "b", "c", "bye"):
            ledger.send("a", "user", text)
        assert start(tmp_path, server, "worker", "long_chat.py:loop", "--until-idle").wait() == 0
        assert [item.value for item in ledger.stream("a") if item.kind == "chunk"] == ["One", "Two", "Three"]
    assert start(tmp_path, None, "replay", "a").wait() == 0


def as_a_stream(answer):
    def streamed(request):
        body = answer(request)
        said = body["output"][0]
        place = {"item_id": said["id"], "output_index": 0, "content_index": 0}
        return [
            {"type": "response.created", "response": body | {"output": []}},
            {"type": "response.output_text.delta", "delta": said["content"][0]["text"], **place},
            {"type": "response.completed", "response": body},
        ]

    return streamed


def test_an_agent_as_the_refiner(tmp_path):
    with scripted([("count_words", {"text": "a b"})], "Warm bread for every good morning") as server:
        assert run(tmp_path, server, "refiner.py", {"task": "A slogan", "draft": "Bread"}).wait() == 0
    with Ledger(tmp_path / "loopledger.db") as ledger:
        assert ledger.get("a").reason == "threshold_met"
