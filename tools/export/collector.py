"""Sends spans to an OTLP/HTTP collector. The SDK's exporter takes a redirect, or a partial refusal, for a delivery."""

from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from ...engine import BadInput, Ledger, StorageFailed
from .spans import export_spans, opentelemetry


def send_spans(ledger: Ledger, run_id: str, url: str) -> int:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise BadInput("--otlp takes the URL of an OTLP/HTTP collector, such as http://localhost:4318.")
    endpoint = url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()
    exporting, problems = opentelemetry("exporter.otlp.proto.http.trace_exporter"), list[str]()
    session = import_module("requests").Session()  # which the exporter needs too

    def check(response: Any, **_: Any) -> None:
        if problem := _problem(response):
            problems.append(problem)
            response.status_code = 400  # so that the exporter neither follows it nor tries again

    session.hooks["response"].append(check)
    exporter = exporting.OTLPSpanExporter(endpoint, session=session)
    try:
        return export_spans(ledger, run_id, exporter)
    except StorageFailed as error:
        raise (
            StorageFailed(f"the collector {problems[0]}. Not every span was delivered.") if problems else error
        ) from None
    except OSError as error:  # older exporters raise where newer ones report a failure
        raise StorageFailed(f"the collector could not be reached: {error}") from None
    finally:
        exporter.shutdown()


def _problem(response: Any) -> str | None:
    if 300 <= response.status_code < 400:
        return f"redirects to {response.headers.get('Location', 'elsewhere'):.200}: give its own address"
    if not (response.ok and response.content):
        return None
    answer = opentelemetry("proto.collector.trace.v1.trace_service_pb2").ExportTraceServiceResponse()
    try:
        if "json" in response.headers.get("Content-Type", ""):
            import_module("google.protobuf.json_format").Parse(response.content, answer, True)
        else:
            answer.ParseFromString(response.content)
    except Exception:
        return "answered with something that is not OTLP, as a log-in page would"
    refused = answer.partial_success
    return (
        f"refused {refused.rejected_spans:,} of the spans: {refused.error_message:.300}"
        if refused.rejected_spans
        else None
    )
