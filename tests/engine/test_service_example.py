import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from loopledger.engine import Ledger
from loopledger.tools.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "approval_service.py"


class Deployment(ExitStack):
    """The web service and two workers, each a process."""

    def __init__(self, where):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.where, web = where, self._start(EXAMPLE, where, str(self.port))
        self.workers = [self.worker(), self.worker()]
        while web.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
                break
            time.sleep(0.05)

    def _start(self, *words):
        process = self.enter_context(subprocess.Popen([sys.executable, *words]))
        self.callback(process.kill)
        return process

    def worker(self):
        return self._start("-m", "loopledger.tools.cli", "worker", f"{EXAMPLE}:ticket", "--db", self.where)

    def open(self, method, route, body=None):
        url, data = (
            f"http://127.0.0.1:{self.port}/acme/tickets/{route}",
            None if body is None else json.dumps(body).encode(),
        )
        return build_opener(ProxyHandler({})).open(Request(url, data, method=method), timeout=60)

    def request(self, *request):
        with self.open(*request) as response:
            return json.load(response)

    def after(self, name, kind, count=1):
        """The ticket, once it has had that many events of a kind."""
        with self.open("GET", f"{name}/events") as stream:
            kinds = (json.loads(line.removeprefix(b"data:"))["kind"] for line in stream if line.startswith(b"data:"))
            assert all(kind in kinds for _ in range(count))
        return self.request("GET", name)


def test_the_support_agent_serves_its_tickets_through_a_kill(where):
    with Deployment(where) as service:
        service.request("PUT", "approved", {})
        service.request("POST", "approved/messages", {"text": "I want a refund"})
        service.after("approved", "call_started")
        for worker in service.workers:
            worker.kill()
        service.worker(), service.worker()
        for _ in range(2):  # the customer writes while the agent works, and their browser tries again
            service.request("POST", "approved/messages", {"text": "It was a gift", "key": "second"})
        (question,) = service.after("approved", "asked")["questions"]
        assert "Look up the order" in question["data"]["finding"]
        with pytest.raises(HTTPError, match="400"):
            service.request("POST", "approved/answer", {"value": "maybe"})
        service.request("POST", "approved/answer", {"value": True, "question": question["id"]})
        service.request("POST", "approved/messages", {"text": "Thanks"})
        approved = service.after("approved", "finished")
        assert approved["state"]["chat"][1:] == [
            "Refund paid for acme/approved.",
            "It was a gift",
            "[model] Reply to: It was a gift",
        ]
        assert approved["state"]["summary"].endswith("ended solved")

        service.request("PUT", "ignored", {"approval_seconds": 0.3, "idle_seconds": 2})
        service.request("POST", "ignored/messages", {"text": "Another refund"})
        ignored = service.after("ignored", "finished")
        assert (ignored["reason"], ignored["state"]["chat"][1]) == ("abandoned", "The refund was not approved.")

        service.request("PUT", "talkative", {})
        for n in range(6):
            with suppress(HTTPError):  # it may have ended by now
                service.request("POST", "talkative/messages", {"text": f"Question {n}"})
        talkative = service.after("talkative", "finished")
        assert (talkative["reason"], talkative["spent"]["customer"]) == ("account_exhausted", 0.5)
        assert talkative["state"]["summary"]
    with Ledger(where) as ledger:
        assert len(ledger.list()) == 5
    assert main(["verify", "--db", where]) == main(["replay", "--db", where, "--loop", f"{EXAMPLE}:ticket"]) == 0
