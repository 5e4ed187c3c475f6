"""OpenTelemetry spans, through its API alone. They hold ids and names, and never content.

No span can stay open across processes. So a run stores the context of the span that started it,
and every later span, in whichever process, is made beneath that one.
"""

import sys
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

#: A trace's id, a span's id, and the trace's flags, as in a `traceparent` header.
Anchor = str
Attributes = Mapping[str, str | int | None]


def is_on() -> bool:
    # A program that has not imported OpenTelemetry has not set it up, and pays nothing for it.
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    )


def derived(run_id: str) -> Anchor:
    """Derives a trace from a run's id, for a run that was started without tracing.

    Its spans follow their parent, so the sampler is asked here, as it is for any new trace.
    """
    from opentelemetry import context, trace

    digest, is_sampled = sha256(run_id.encode()).hexdigest(), True
    if sampler := getattr(trace.get_tracer_provider(), "sampler", None):  # only the SDK has one
        verdict = sampler.should_sample(context.Context(), int(digest[:32], 16), "run")
        is_sampled = verdict.decision.is_sampled()
    return f"{digest[:32]}-{digest[32:48]}-{is_sampled:02x}"


class Span:
    def __init__(
        self, name: str, parent: Anchor | None, attributes: Attributes, since: int | None = None
    ) -> None:
        """With no `parent`, it is a child of the current span. `since` backdates its start."""
        from opentelemetry import trace

        context = None
        if parent is not None:
            trace_id, span_id, flags = (int(part, 16) for part in parent.split("-"))
            remote = trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(flags))
            context = trace.set_span_in_context(trace.NonRecordingSpan(remote))
        self._span = trace.get_tracer("casework").start_span(
            name, context, attributes=_named(attributes), start_time=since and since * 1000
        )

    @property
    def anchor(self) -> Anchor:
        context = self._span.get_span_context()
        return f"{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"

    def make_current(self) -> None:
        """Makes this the current span. Call it in a copied context, since it is never detached."""
        from opentelemetry import context, trace

        context.attach(trace.set_span_in_context(self._span))

    def end(self, attributes: Attributes, *, failed: bool, at: int | None = None) -> None:
        from opentelemetry import trace

        self._span.set_attributes(_named(attributes))
        if failed:
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end(at and at * 1000)


def _named(attributes: Attributes) -> dict[str, Any]:
    return {
        f"casework.{name}": value if isinstance(value, int) else str(value)
        for name, value in attributes.items()
        if value is not None
    }
