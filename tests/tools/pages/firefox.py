"""Enough of WebDriver BiDi to open a page in Firefox and run a script in it."""

import json
import subprocess
import time
from contextlib import contextmanager

from websockets.sync.client import connect

OFFLINE = """
user_pref("network.dns.disabled", true);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
"""


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._socket.recv(60))
        assert reply["type"] == "success", reply
        return reply["result"]

    def set_viewport_size(self, size):
        self._send("browsingContext.setViewport", context=self._context, viewport=size)

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, script):
        target = {"context": self._context}
        expression = f"JSON.stringify(({script}) ?? null)"
        reply = self._send("script.evaluate", expression=expression, target=target, awaitPromise=False)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])


@contextmanager
def firefox_tab(program, profile):
    (profile / "user.js").write_text(OFFLINE)
    words = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0", "about:blank"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            address, deadline = profile / "WebDriverBiDiServer.json", time.monotonic() + 90
            while not (address.exists() and address.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with connect(f"ws://127.0.0.1:{json.loads(address.read_text())['ws_port']}/session", proxy=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
