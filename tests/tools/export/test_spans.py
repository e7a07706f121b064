import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, effect, stop
from loopledger.events.errors import BadInput
from loopledger.tools import export_spans


def spans_of(ledger, run_id):
    exporter = InMemorySpanExporter()
    assert export_spans(ledger, run_id, exporter) == len(exporter.get_finished_spans())
    return exporter.get_finished_spans()


def test_spans_nest_as_run_iteration_phase_and_call_at_the_recorded_times(ledger, climb):
    ledger.run(climb, id="a", steps=3)
    ledger.resume(climb, "a")
    spans, events = spans_of(ledger, "a"), list(ledger.events("a"))
    by_id = {span.context.span_id: span for span in spans}
    root = spans[-1]
    assert Counter((span.name, by_id[span.parent.span_id].name) for span in spans[:-1]) == {
        ("iteration", "run climb"): 6,
        ("phase step", "iteration"): 6,
        ("phase judge", "iteration"): 6,
        ("call quote", "phase step"): 6,
    }
    for span in spans[:-1]:
        parent = by_id[span.parent.span_id]
        assert parent.start_time <= span.start_time < span.end_time <= parent.end_time
        assert span.context.trace_id == root.context.trace_id
    assert (root.parent, root.start_time, root.end_time) == (None, events[0].at * 1000, events[-1].at * 1000)
    assert [root.attributes[f"loopledger.{name}"] for name in ("reason", "usd", "tokens")] == [
        "max_iterations",
        0.6,
        42,
    ]
    scores = [span.attributes["loopledger.score"] for span in spans if span.name == "iteration"]
    assert scores == [0.2, 0.5, 0.5, 0.4, 0.3, 0.9]
    assert [span.context for span in spans_of(ledger, "a")] == [span.context for span in spans]


class Empty(BaseModel):
    pass


def test_failed_attempts_are_errors_and_a_call_in_flight_is_open(ledger):
    loop, seen = Loop("shaky", state=Empty, stop=[stop.max_iterations(1)]), []

    def fetch():
        seen.append(spans_of(ledger, "a"))
        raise TimeoutError("no route")

    @loop.phase
    def ask(state, ctx):
        ctx.call(effect(fetch, reserve=0.5, retries=1, backoff=0))

    with pytest.raises(CallFailed):
        ledger.run(loop, id="a")

    def told(spans):
        return [(s.name, s.attributes.get("loopledger.outcome"), s.attributes.get("error.type")) for s in spans]

    assert told(seen[0])[:2] == [("call fetch", "open", None), ("phase ask", "open", None)]
    assert told(spans_of(ledger, "a")) == [
        ("call fetch", "retry", "TimeoutError"),
        ("call fetch", "failed", "TimeoutError"),
        ("phase ask", "failed", "CallFailed"),
        ("iteration", None, None),
        ("run shaky", None, "CallFailed"),
    ]


def test_without_the_extra_it_says_what_to_install(ledger, climb, monkeypatch):
    ledger.start(climb, id="a")
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(BadInput, match=r"\[otel\]"):
        export_spans(ledger, "a", None)


@pytest.fixture
def collector():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            received.extend(request.resource_spans[0].scope_spans[0].spans)
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_the_command_sends_the_spans_to_a_collector_or_says_that_it_could_not(ledger, climb, cli, collector):
    url, received = collector
    ledger.run(climb, id="a")
    assert cli("export", "a", "--otlp", url, "--json")[:2] == (0, {"id": "a", "spans": 25})
    assert [span.name for span in received] == [span.name for span in spans_of(ledger, "a")]
    status, _, errors = cli("export", "a", "--otlp", f"{url}/elsewhere")
    assert (status, "were not accepted" in errors) == (1, True)
