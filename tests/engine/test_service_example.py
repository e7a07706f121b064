import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "approval_service.py"


@contextmanager
def serving(path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = subprocess.Popen([sys.executable, EXAMPLE, path, str(port)])

    def request(method, route, body=None):
        url, data = f"http://127.0.0.1:{port}/acme/runs/{route}", body and json.dumps(body).encode()
        return build_opener(ProxyHandler({})).open(Request(url, data, method=method), timeout=60)

    try:
        while process.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield request
    finally:
        process.kill()
        process.wait()


def stream_until(request, name, kind):
    with request("GET", f"{name}/events") as stream:
        assert any(line.strip() and json.loads(line.removeprefix(b"data:"))["kind"] == kind for line in stream)
    return json.load(request("GET", name))


def test_the_service_streams_cancels_and_waits_for_an_approval_across_a_restart(tmp_path):
    with serving(tmp_path / "service.db") as request:
        request("PUT", "spring", {"goal": 40}).close()
        request("PUT", "hopeless", {"goal": 999}).close()
        question = stream_until(request, "spring", "asked")["question"]
        assert question["text"] == "Set the price to 15?"
    with serving(tmp_path / "service.db") as request:
        request("DELETE", "hopeless").close()
        assert stream_until(request, "hopeless", "finished")["reason"] == "cancelled"
        with pytest.raises(HTTPError, match="400"):
            request("POST", "spring/answer", {"question": question["id"], "value": "maybe"})
        request("POST", "spring/answer", {"question": question["id"], "value": True}).close()
        run = stream_until(request, "spring", "finished")
        assert (run["reason"], run["state"]["price"]) == ("approved", 15)
