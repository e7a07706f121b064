"""Serves a ledger's pages to whoever on this machine has its address."""

import re
import secrets
import socketserver
import sys
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, cast

from ...engine import BadInput, Ledger, LedgerError
from .listing import Listing
from .reading import Readings
from .routes import PARAMETERS, BadQuery, Query, Reply, answer, problem
from .templating import fill

# Another site can point a name of its own at this machine, but a browser then sends that name as the Host.
# Any port passes, so that a forwarded one works.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_LEAST_WAIT = 1.0  # seconds between the updates of a page
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Allow": "GET, HEAD",
}


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = sys.platform != "win32"  # where it would let two servers share a port
    daemon_threads = True
    request_queue_size = 32

    def __init__(self, open_ledger: Callable[[], Ledger], port: int) -> None:
        """Port 0 takes any free one."""
        open_ledger().close()
        self.open_ledger, self.listing, self.readings = open_ledger, Listing(), Readings()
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
        began = time.thread_time()
        status, text, media, is_complete = self._reply()
        body = text.encode()
        self.send_response(status)
        for name, value in {"Content-Type": f"{media}; charset=utf-8", "Content-Length": len(body), **_HEADERS}.items():
            self.send_header(name, str(value))
        # A long run takes a while to draw, and is asked for less often.
        self.send_header("X-Wait", f"{max(_LEAST_WAIT, 4 * (time.thread_time() - began)) * is_complete:.1f}")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Open pages ask every few seconds, which would fill the terminal."""

    def _reply(self) -> Reply:
        server, hosts = cast(Server, self.server), self.headers.get_all("Host", [])
        if len(hosts) != 1 or not _OWN_HOST.fullmatch(hosts[0].strip()):
            return Reply(HTTPStatus.FORBIDDEN, "These pages are served only as 127.0.0.1 or localhost.\n", "text/plain")
        if self.command not in ("GET", "HEAD"):
            return Reply(HTTPStatus.METHOD_NOT_ALLOWED, "These pages are read-only.\n", "text/plain")
        path, _, text = self.path.partition("?")
        token, slash, page = path[1:].partition("/")
        if not (slash and secrets.compare_digest(token.encode(), server.token.encode())):
            return Reply(HTTPStatus.FORBIDDEN, "Open the whole address that `loopledger ui` printed.\n", "text/plain")
        if page == "live.js":
            return Reply(HTTPStatus.OK, fill("live.js"), "text/javascript")
        if page not in PARAMETERS:
            return problem(HTTPStatus.NOT_FOUND, "there is no such page.")
        kept = [int(number) for number in re.findall("[0-9]{1,12}", self.headers.get("X-Kept", ""))]
        try:
            query = Query(page, text)
            with server.open_ledger() as ledger:
                return answer(ledger, server.listing, server.readings, query, self.headers.get("X-Shown"), kept)
        except BadQuery as error:
            return problem(HTTPStatus.BAD_REQUEST, str(error))
        except LedgerError as error:
            return problem(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
