import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, effect, stop
from loopledger.engine.chat import Reply
from loopledger.events.errors import BadInput
from loopledger.tools import export_spans

from ...engine.phases import doing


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
            self.send_response({"/v1/traces": 200, "/partial": 200, "/moved": 302}.get(self.path, 404))
            self.send_header("Location", "/v1/traces")
            self.end_headers()
            if self.path == "/partial":
                refusal = {"rejected_spans": 3, "error_message": "too old"}
                self.wfile.write(ExportTraceServiceResponse(partial_success=refusal).SerializeToString())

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


@pytest.mark.parametrize(("path", "why"), [("partial", "refused 3 of the spans: too old"), ("moved", "redirects to")])
def test_a_partial_success_or_a_redirect_is_no_delivery(ledger, climb, cli, collector, path, why):
    ledger.run(climb, id="a")
    status, _, errors = cli("export", "a", "--otlp", f"{collector[0]}/{path}")
    assert (status, why in errors) == (1, True)


def test_a_model_call_has_the_attributes_of_the_conventions(ledger):
    reply = Reply(text="Hi", finish_reason="stop", input_tokens=9, output_tokens=2, usd=0)
    ledger.run(
        doing(lambda ctx: ctx.call(effect(lambda: reply, name="chat:llama3:8b:0a1b2c3d", returns=Reply)).text), id="a"
    )
    assert {name: value for name, value in spans_of(ledger, "a")[0].attributes.items() if "gen_ai" in name} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "llama3:8b",
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.response.finish_reasons": ["stop"],
    }
