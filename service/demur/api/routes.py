"""The routes. Bodies are read by hand, since FastAPI's own reading trusts the Content-Type."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from demur.api import openapi
from demur.api.access import check_admin, check_caller
from demur.api.bodies import parse_object, validate
from demur.api.exchange import Exchange
from demur.api.prediction import answer_request
from demur.api.schemas import ModelReply, PolicyHistory, PolicyReply, PolicyUpdate, Results, Status
from demur.api.service import Service
from demur.decision import Decision
from demur.errors import NotReadyError, PolicyError
from demur.selection.thresholds import candidates

_MAX_POLICY_BYTES = 2**20

router = APIRouter(responses=openapi.ERRORS)


# The app sends requests for the bare path straight to `answer_request`. This route describes it,
# and takes those that come under a prefix.
@router.post("/predict", response_model=Decision | Results, openapi_extra=openapi.PREDICT)
async def predict(request: Request) -> Response:
    """Answer or abstain. An abstention is a 200 whose `prediction` is null."""
    reply = await answer_request(_service(request), request.scope, request.receive)
    return Response(reply, media_type="application/json")


@router.get("/policy", openapi_extra=openapi.KEYED)
async def get_policy(request: Request) -> PolicyReply:
    """The policy in force, and what it does on the calibration data."""
    service = _service(request)
    check_caller(request.scope, service.settings)
    return service.current_policy()


@router.put("/policy", openapi_extra=openapi.PUT_POLICY)
async def put_policy(request: Request) -> PolicyReply:
    """Replace the policy, at once and without a restart. Needs the admin key."""
    service = _service(request)
    check_admin(request.scope, service.settings)
    if request.query_params:
        raise PolicyError("this route takes no query; put dry_run and the rest in the body")
    with Exchange(request.scope, request.receive, service.admission) as exchange:
        fields = parse_object(await exchange.read_body(_MAX_POLICY_BYTES), service.json_limits)
    return service.change_policy(validate(PolicyUpdate, fields, PolicyError))


@router.get("/policy/history", openapi_extra=openapi.KEYED)
async def get_policy_history(request: Request) -> PolicyHistory:
    """Every change since the service started. Needs the admin key."""
    service = _service(request)
    check_admin(request.scope, service.settings)
    return PolicyHistory(changes=service.history())


@router.get("/model", openapi_extra=openapi.KEYED)
async def get_model(request: Request) -> ModelReply:
    """The classes, the input that the model takes, its device and its risk-coverage curve."""
    service = _service(request)
    check_caller(request.scope, service.settings)
    bundle = service.predictor.bundle
    return ModelReply(
        name=service.name,
        model_version=bundle.version,
        classes=bundle.manifest.classes,
        input=bundle.manifest.input,
        device=service.predictor.model.device.name,
        calibration_size=len(bundle.calibration),
        risk_coverage=candidates(bundle.calibration),
    )


@router.get("/healthz", summary="Liveness")
@router.get("/readyz", summary="Readiness")
async def probe(request: Request) -> Status:
    """200 while requests can be scored. The port opens only once the model is warm."""
    if not _service(request).batcher.alive:
        raise NotReadyError("the batcher has stopped; restart the service")
    return Status()


@router.get("/metrics", response_class=Response)
async def get_metrics(request: Request) -> Response:
    """Metrics in Prometheus's text format."""
    return Response(_service(request).render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/", include_in_schema=False)
async def home() -> Response:
    return RedirectResponse("docs")


def _service(request: Request) -> Service:
    service: Service = request.app.service
    return service
