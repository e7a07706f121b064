"""Serves a ledger's pages to whoever on this machine has its address."""

import re
import secrets
import socketserver
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, cast, get_args
from urllib.parse import parse_qsl

from ...engine import BadInput, Ledger, LedgerError
from ...engine.records import Records, lifecycle
from ..wording import did_you_mean
from .listing import list_page
from .render import fill, run_page

# Another site can point a name of its own at this machine, but a browser then sends that name as the Host.
# Any port passes, so that a forwarded one works.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Allow": "GET, HEAD",
}

_Reply = tuple[HTTPStatus, str, str]  # with its media type and body


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = sys.platform != "win32"  # where it would let two servers share a port
    daemon_threads = True
    request_queue_size = 32

    def __init__(self, open_ledger: Callable[[], Ledger], port: int) -> None:
        """Port 0 takes any free one."""
        open_ledger().close()
        self.open_ledger = open_ledger
        self.token = secrets.token_urlsafe(24)  # any user of the machine can reach the port
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise BadInput(
                f"cannot listen on port {port}: {error.strerror}. Choose another with --port, or any with --port 0."
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{self.token}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a reader who left is no fault
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self) -> None:
        status, media, text = self._reply()
        body = text.encode()
        self.send_response(status)
        for name, value in {"Content-Type": f"{media}; charset=utf-8", "Content-Length": len(body), **_HEADERS}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Open pages ask every few seconds, which would fill the terminal."""

    def _reply(self) -> _Reply:
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not _OWN_HOST.fullmatch(hosts[0].strip()):
            return HTTPStatus.FORBIDDEN, "text/plain", "These pages are served only as 127.0.0.1 or localhost.\n"
        if self.command not in ("GET", "HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, "text/plain", "These pages are read-only.\n"
        path, _, query = self.path.partition("?")
        token, slash, page = path[1:].partition("/")
        if not (slash and secrets.compare_digest(token.encode(), cast(Server, self.server).token.encode())):
            return HTTPStatus.FORBIDDEN, "text/plain", "Open the whole address that `loopledger ui` printed.\n"
        path = "/" + page
        if path == "/live.js":
            return HTTPStatus.OK, "text/javascript", fill("live.js")
        if path not in ("/", "/run"):
            return _problem(HTTPStatus.NOT_FOUND, "there is no such page.")
        try:
            with cast(Server, self.server).open_ledger() as ledger:
                return (self._list if path == "/" else self._run)(ledger, dict(parse_qsl(query)))
        except _BadQuery as error:
            return _problem(HTTPStatus.BAD_REQUEST, str(error))
        except LedgerError as error:
            return _problem(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))

    def _list(self, ledger: Ledger, query: dict[str, str]) -> _Reply:
        if (status := query.get("status", "")) not in ("", *get_args(lifecycle.Status)):
            raise _BadQuery(f"there is no status {status!r:.40}.")
        page = list_page(ledger, query.get("search", "").strip(), status, _number(query, "page"))
        return HTTPStatus.OK, "text/html", page

    def _run(self, ledger: Ledger, query: dict[str, str]) -> _Reply:
        records, id = Records(ledger), query.get("id", "")
        last = None if "\0" in id else records.last(id)
        if last is None:
            hint = did_you_mean(id, records.ids())
            return _problem(HTTPStatus.NOT_FOUND, f"there is no run {id!r} in {records.location}.{hint}")
        mark = f"{last.seq!a}-{records.held(id):d}"
        if self.headers.get("X-Shown") == mark:
            return HTTPStatus.NO_CONTENT, "text/html", ""
        return HTTPStatus.OK, "text/html", run_page(ledger, id, _number(query, "from"), mark)[0]


class _BadQuery(BadInput):
    pass


def _number(query: dict[str, str], name: str) -> int:
    text = query.get(name, "1")
    if not re.fullmatch("[1-9][0-9]{0,11}", text):
        raise _BadQuery(f"{name} must be a whole number of 1 or more, not {text!r:.40}.")
    return int(text)


def _problem(status: HTTPStatus, message: str) -> _Reply:
    return status, "text/html", fill("problem.html", live="", title=status.phrase, message=message)
