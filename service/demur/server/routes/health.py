"""The routes that probes and Prometheus call."""

from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from demur.contract.prediction import Status
from demur.server.routing import Served, router_for

router = router_for(None)


@router.get("/healthz", summary="Liveness")
@router.get("/readyz", summary="Readiness")
async def probe(request: Request) -> Status:
    """200 while requests can be scored. The port opens only once the model is warm."""
    request.app.engine.check_alive()
    return Status()


@router.get("/metrics", response_class=Response)
async def get_metrics(engine: Served) -> Response:
    """Metrics in Prometheus's text format."""
    return Response(engine.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
