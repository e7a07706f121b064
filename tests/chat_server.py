"""A loopback server that speaks the chat protocol, well or badly."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


def completion(content="Hello.", *, finish="stop", usage=USAGE, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    return body | ({"usage": usage} if usage else {})


def failure(status, message="No.", **headers):
    return status, {"error": {"message": message}}, {name.replace("_", "-"): value for name, value in headers.items()}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(request)
        server.keys.append(self.headers["authorization"])
        server.paths.append(self.path)
        answer = server.answers.pop(0) if server.answers else server.answer(request)
        if answer == "hang":
            server.closing.wait()
        if answer in ("hang", "drop"):
            return
        whole = completion() if answer in ("break off", "dribble") else answer
        status, body, headers = whole if isinstance(whole, tuple) else (200, whole, {})
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            while answer == "dribble" and not server.closing.wait(0.05):
                self.wfile.write(b" ")
            self.wfile.write(data[:20] if answer == "break off" else data)

    def log_message(self, *_):
        pass


@contextmanager
def chat_server(*answers, answer=lambda request: completion()):
    """Gives `answers` in turn, then `answer(request)`. The server has `url`, and the `requests` and `keys` it got."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.answer, server.requests, server.keys = list(answers), answer, [], []
        server.paths = []
        server.url, server.closing = f"http://127.0.0.1:{server.server_port}/v1", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
