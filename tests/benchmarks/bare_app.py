"""The baseline: FastAPI on uvicorn. Given a scrape, it serves the same series from plain `Gauge`s."""

import json
import socket
import sys

import uvicorn
from fastapi import FastAPI, Response

app = FastAPI()


@app.get("/healthz")
async def healthz():
    return {"status": "ok"}


def serve_gauges(path):
    from prometheus_client import CollectorRegistry, Gauge, generate_latest
    from prometheus_client.parser import text_string_to_metric_families

    registry = CollectorRegistry()
    with open(path) as scrape:
        for family in text_string_to_metric_families(scrape.read()):
            gauges = {}
            for name, labels, value, *_ in family.samples:
                # A Gauge has one set of label names.
                names = tuple(labels)
                if names not in gauges:
                    gauges[names] = Gauge(name + "_" * len(gauges), family.documentation, names, registry=registry)
                (gauges[names].labels(**labels) if labels else gauges[names]).set(value)

    @app.get("/metrics")
    async def metrics():
        return Response(generate_latest(registry), media_type="text/plain")


if sys.argv[1:]:
    serve_gauges(sys.argv[1])
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none")).run([listener])
