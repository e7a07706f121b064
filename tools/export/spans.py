"""A run as an OpenTelemetry trace, at the recorded times. Its spans hold no state, arguments or results."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from importlib import import_module
from itertools import islice
from typing import Any

from ...engine import Ledger, Run, StorageFailed
from ...engine.records import Records, lifecycle, models, view_of
from ...loops.extras import needs_extra
from ...projections import Spend

_BATCH = 512


@dataclass
class _Span:
    kind: str
    name: str
    seq: int  # with `kind`, what makes its id
    parent: "_Span | None"
    start: int
    end: int
    attributes: dict[str, Any]
    spent: Spend = field(default_factory=Spend)
    error: models.Failure | None = None
    model: dict[str, Any] = field(default_factory=dict[str, Any])

    def charge(self, spend: Spend) -> None:
        self.spent += spend
        if self.parent:
            self.parent.charge(spend)


def export_spans(ledger: Ledger, id: str, exporter: Any) -> int:
    """Export a run as one OpenTelemetry trace, at its recorded times, and return the number of spans.

    | Span | Attributes, each under `loopledger.` |
    |---|---|
    | All | `kind`, `usd`, `tokens` |
    | `run LOOP` | `run_id`, `loop`, `status`, `reason`, `iterations`, `best`, `head`, `parent`, `tag.NAME` |
    | `iteration` | `iteration`, `seq`, `score`, and `inherited` in a fork's shared past |
    | `phase NAME` | The same, and `outcome`: `ok`, `failed`, how it halted, or `open` if cut off or going on |
    | `call NAME` | `iteration`, `seq`, `inherited`, `outcome`, and `served_from` if a fork reused its result |

    A failure sets the span's status, its message and `error.type`. A call of `chat` also has the `gen_ai.*` attributes
    for its model, tokens and finish reason. Exporting a run again gives the same ids.

    Args:
        ledger: The ledger.
        id: The run.
        exporter: Any `SpanExporter`.
    """
    run, records, sent = ledger.get(id), Records(ledger), 0
    sdk = _Sdk(view_of(run).uid, run.loop)
    spans = map(sdk.span, _Tracer(run, records.unsettled(view_of(run))).spans(records.stored_events(id, run.seq)))
    # Straight to the exporter, since the SDK's batch processor drops spans that come faster than it can send them.
    while batch := list(islice(spans, _BATCH)):
        if exporter.export(batch).name != "SUCCESS":
            raise StorageFailed(
                f"the spans of run {id!r} were not accepted, after {sent:,} that were. Check the collector."
            )
        sent += len(batch)
    return sent


def opentelemetry(module: str) -> Any:
    with needs_extra("otel"):
        return import_module(f"opentelemetry.{module}")


class _Tracer:
    """Gives each span as it ends. A phase has one for each attempt, so paused time lies between spans."""

    def __init__(self, run: Run, unsettled: dict[int, Spend]) -> None:
        best, self._unsettled = run.best, unsettled
        facts = {"run_id": run.id, "loop": run.loop, "status": run.status, "reason": run.reason, "head": run.head}
        facts |= {"iterations": run.iterations, "best": best and best.score}
        facts |= {"parent": run.parent and run.parent.run_id} | {f"tag.{key}": tag for key, tag in run.tags.items()}
        self._run = _Span("run", run.loop, 1, None, 0, view_of(run).at, facts, error=run.error)
        self._id, self._minimize = run.id, view_of(run).stall.minimize
        self._iteration: _Span | None = None
        self._phase: _Span | None = None
        self._calls: dict[str, _Span] = {}
        self._previous = 0

    def spans(self, events: Iterator[models.Event]) -> Iterator[_Span]:
        for event in events:
            self._run.start = self._run.start or event.at
            if isinstance(event, models.CallEvent):
                yield from self._call(event)
            elif lifecycle.KINDS[event.kind].trigger in ("open", "resolve") and not event.also:
                pass  # the phase goes on, or has halted already
            elif isinstance(event, models.InStep) and (
                self._phase or event.kind not in ("queued", "closing", "paused")
            ):
                yield from self._phase_ended(event)
            else:
                yield from self._left()
            self._previous = event.at
        yield from self._left()
        yield from filter(None, [self._iteration, self._run])

    def _opened(self, kind: str, name: str, parent: _Span, start: int, event: models.Event) -> _Span:
        facts = {"iteration": event.iteration, "seq": event.seq, "inherited": event.run_id != self._id or None}
        return _Span(kind, name, event.seq, parent, start, event.at, facts)

    def _in_phase(self, event: models.Event) -> tuple[_Span, _Span]:
        self._iteration = self._iteration or self._opened("iteration", "", self._run, self._previous, event)
        self._phase = self._phase or self._opened("phase", event.phase, self._iteration, self._previous, event)
        self._iteration.end = self._phase.end = event.at
        return self._iteration, self._phase

    def _call(self, event: models.CallEvent) -> Iterator[_Span]:
        _, phase = self._in_phase(event)
        start = event.at - event.took if isinstance(event, models.CallFinished) else event.at
        call = self._calls.pop(event.key, None) or self._opened("call", event.name, phase, start, event)
        cost = Spend.exactly(event.nanos, event.tokens)
        if isinstance(event, models.CallStarted) and event.child:  # its reserve is only set aside
            cost = self._unsettled.get(event.seq, Spend())
        call.charge(cost - call.spent)
        if isinstance(event, models.CallStarted):
            self._calls[event.key] = call
        elif isinstance(event, models.CallFinished):
            call.end, call.error, call.attributes["outcome"] = event.at, event.error, event.outcome
            if event.served:
                call.attributes["outcome"] = "replaced" if event.served.replaced else event.outcome
                call.attributes["served_from"] = event.served.run_id
            else:
                call.model = _model_attributes(event)
            yield call

    def _phase_ended(self, event: models.Event) -> Iterator[_Span]:
        iteration, phase = self._in_phase(event)
        phase.attributes["outcome"] = "ok" if isinstance(event, models.Step) else event.kind
        phase.error = event.error if isinstance(event, models.Failed) else None
        if isinstance(event, models.Step):
            scores = [seen.score for seen in event.observations or () if seen.score is not None and seen.eligible]
            for span in (phase, iteration) if scores else ():
                earlier = span.attributes.get("score", scores[0])
                span.attributes["score"] = (min if self._minimize else max)(earlier, *scores)
        yield from self._left()
        if isinstance(event, models.Step) and event.closes:
            yield iteration
            self._iteration = None

    def _left(self) -> Iterator[_Span]:
        """Whatever is still open was cut off, or is going on, and ends with the last event that shows it."""
        phase, calls, self._phase, self._calls = self._phase, self._calls, None, {}
        for span in [*calls.values(), phase] if phase else ():
            span.end = phase.end if phase else span.end
            span.attributes.setdefault("outcome", "open")
            yield span


def _model_attributes(call: models.CallFinished) -> dict[str, Any]:
    """For a call of `chat`, as OpenTelemetry's conventions for generative AI name them. No prompt or reply is among
    them.
    """
    named = re.fullmatch(r"chat:(.+?)(:[0-9a-f]{8})?", call.name)
    if not named:
        return {}
    found: dict[str, Any] = {"operation.name": "chat", "provider.name": "openai", "request.model": named[1]}
    reply: dict[str, Any] = call.result if call.result.__class__ is dict else {}
    if not reply.get("estimated"):
        found |= {
            f"usage.{name}": reply[name] for name in ("input_tokens", "output_tokens") if type(reply.get(name)) is int
        }
    if isinstance(reason := reply.get("finish_reason"), str):
        found["response.finish_reasons"] = [reason]
    return {f"gen_ai.{name}": value for name, value in found.items()}


class _Sdk:
    """Ids come from the run's uid, so the same run is the same trace however often it is exported."""

    def __init__(self, uid: str, loop: str) -> None:
        self._sdk, self._api, resources, scopes = (
            opentelemetry(module) for module in ("sdk.trace", "trace", "sdk.resources", "sdk.util.instrumentation")
        )
        self._uid = uid
        self._resource = resources.Resource.create()
        if self._resource.attributes["service.name"].startswith("unknown_service"):
            self._resource = resources.Resource.create({"service.name": loop})
        self._scope = scopes.InstrumentationScope("loopledger")

    def _context(self, span: _Span) -> Any:
        trace, own = (sha256(f"{self._uid}{part}".encode()).digest() for part in ("", f":{span.kind}:{span.seq}"))
        sampled = self._api.TraceFlags(self._api.TraceFlags.SAMPLED)
        return self._api.SpanContext(int.from_bytes(trace[:16]), int.from_bytes(own[:8]), False, sampled)

    def span(self, span: _Span) -> Any:
        facts = span.attributes | {"kind": span.kind, "usd": span.spent.usd, "tokens": span.spent.tokens}
        attributes = {f"loopledger.{name}": value for name, value in facts.items() if value is not None} | span.model
        status = self._api.Status()
        if span.error:
            attributes["error.type"] = span.error.type
            status = self._api.Status(self._api.StatusCode.ERROR, span.error.message)
        return self._sdk.ReadableSpan(
            name=f"{span.kind} {span.name}".rstrip(),
            context=self._context(span),
            parent=span.parent and self._context(span.parent),
            kind=self._api.SpanKind.CLIENT if span.model else self._api.SpanKind.INTERNAL,
            resource=self._resource,
            attributes=attributes,
            status=status,
            start_time=span.start * 1000,
            end_time=max(span.start, span.end) * 1000,  # the clock may have been set back
            instrumentation_scope=self._scope,
        )
