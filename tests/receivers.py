"""An OTLP collector and a webhook, on loopback."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Receiver:
    """Answers with each of `statuses` in turn and then 200, as long as `gate` is set."""

    def __init__(self, *statuses):
        self.bodies, self.statuses, self.gate = [], list(statuses), threading.Event()
        self.gate.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                receiver.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
                receiver.gate.wait()
                self.send_response(receiver.statuses.pop(0) if receiver.statuses else 200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def alerts(self):
        return [json.loads(body) for body in self.bodies]

    @property
    def spans(self):
        return [
            it
            for body in self.bodies
            for it in spans_in(ExportTraceServiceRequest.FromString(body))
        ]


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    error: str | None


def spans_in(request):
    for group in request.resource_spans:
        service = _values(group.resource.attributes)["service.name"]
        for span in (span for scope in group.scope_spans for span in scope.spans):
            ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
            failed = span.status.code == span.status.STATUS_CODE_ERROR
            error = span.status.message if failed else None
            yield Span(service, span.name, *ids, _values(span.attributes), error)


def _values(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}
