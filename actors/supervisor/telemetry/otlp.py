"""The OpenTelemetry SDK, set up by its standard variables, for spans whose ids are given."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.util.types import AttributeValue

from shoal.actors.spec.tracing import Origin

QUEUE_SPANS = 50_000
"""The SDK's 2,048 would lose spans of a single large fan-out. Past this, spans are dropped."""
BATCH_WITH_CONTENT = 16
"""A collector takes 4 MiB at a time over gRPC, and loses all of a batch that is larger."""


@dataclass
class Span:
    name: str
    kind: trace.SpanKind
    attributes: Mapping[str, AttributeValue]
    id: str
    parent: str | None
    start: float
    end: float
    status: trace.Status | None = None


class Exporter:
    """`send` only queues. The SDK's own thread talks to the collector."""

    def __init__(self, service: str, with_content: bool) -> None:
        self._ids = _GivenIds()
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler  # as the variables say
        resource = Resource.create({SERVICE_NAME: service}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(ALWAYS_ON, resource, id_generator=self._ids)
        queue = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else QUEUE_SPANS
        small = with_content and not os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE")
        batch = BATCH_WITH_CONTENT if small else None
        self._provider.add_span_processor(
            BatchSpanProcessor(_span_exporter(), queue, max_export_batch_size=batch)
        )
        self._tracer = self._provider.get_tracer("shoal", version("shoal"))

    def samples(self, origin: Origin) -> bool:
        """The same for all of a job's spans, and after a restart."""
        parent = _context(origin.trace, origin.span, sampled=origin.sampled, remote=True)
        verdict = self._sampler.should_sample(parent, int(origin.trace, 16), "")
        return verdict.decision is Decision.RECORD_AND_SAMPLE

    def send(self, origin: Origin, span: Span) -> None:
        self._ids.trace, self._ids.span = int(origin.trace, 16), int(span.id, 16)
        parent = _context(origin.trace, span.parent, remote=span.parent == origin.span)
        opened = self._tracer.start_span(
            span.name, parent, span.kind, span.attributes, start_time=int(span.start * 1e9)
        )
        if span.status:
            opened.set_status(span.status)
        opened.end(int(span.end * 1e9))

    def flush(self) -> None:
        self._provider.force_flush()


class _GivenIds(IdGenerator):
    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


def _context(trace_id: str, span: str | None, *, remote: bool, sampled: bool = True) -> Context:
    if span is None:
        return Context()
    parent = trace.SpanContext(int(trace_id, 16), int(span, 16), remote, trace.TraceFlags(sampled))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _span_exporter() -> SpanExporter:
    general = os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
    protocol = (os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or general).strip().lower()
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    if protocol and protocol != "http/protobuf":
        raise ValueError(f"the OTLP protocol is '{protocol}'; choose http/protobuf or grpc")
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()
