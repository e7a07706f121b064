"""A loopback server that speaks the chat protocol, well or badly."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


def completion(content="Hello.", *, finish="stop", usage=USAGE, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    return body | ({"usage": usage} if usage else {})


def delta(finish=None, **fields):
    choice = {"index": 0, "finish_reason": finish, "delta": fields}
    return {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def chunks_of(body):
    """A completion as a stream: a word at a time, and each tool call in two halves."""
    choice = body["choices"][0]
    chunks = [
        delta(role="assistant"),
        *(delta(content=w) for w in re.findall(r"\s*\S+", choice["message"]["content"] or "")),
    ]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        name, text = call["function"]["name"], call["function"]["arguments"]
        chunks.append(delta(tool_calls=[call | {"index": index, "function": {"name": name, "arguments": text[:3]}}]))
        chunks.append(delta(tool_calls=[{"index": index, "function": {"arguments": text[3:]}}]))
    return [*chunks, delta(choice["finish_reason"]), delta() | {"choices": [], "usage": body.get("usage")}, "[DONE]"]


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
        if request.get("stream") and status == 200 and not headers:
            self.stream(body if isinstance(body, list) else chunks_of(body))
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            while answer == "dribble" and not server.closing.wait(0.05):
                self.wfile.write(b" ")
            self.wfile.write(data[:20] if answer == "break off" else data)

    def stream(self, chunks):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):
            for chunk in chunks:
                if chunk == "hang":
                    self.server.closing.wait()
                self.wfile.write(f"data: {chunk if chunk == '[DONE]' else json.dumps(chunk)}\n\n".encode())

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
