"""The routes of the model and its policy."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from demur.base.errors import InputError, PolicyError
from demur.contract.policy import PolicyHistory, PolicyState, PolicyUpdate, Reload
from demur.contract.prediction import ModelReply
from demur.selection.curve import candidates
from demur.server import openapi
from demur.server.access import check_admin, check_caller, engine_for
from demur.server.bodies import read_object, validate

# A bundle may come from anyone, so its page runs no script and shares nothing with the console.
_REPORT_HEADERS = {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    ),
    "Cache-Control": "no-cache",
}

# A dry run that was asked for in the wrong place must not become a real one.
_NO_QUERY = "this route takes no query; put dry_run and the rest in the body"

router = APIRouter(responses=openapi.ERRORS)


@router.get("/policy", openapi_extra=openapi.KEYED)
async def get_policy(request: Request) -> PolicyState:
    """The policy in force, and what it does on the calibration data."""
    return (await engine_for(request, check_caller)).deployment.state


@router.put("/policy", openapi_extra=openapi.with_body(openapi.inlined(PolicyUpdate)))
async def put_policy(request: Request) -> PolicyState:
    """Replace the policy, at once and without a restart. Needs the admin key."""
    engine = await engine_for(request, check_admin)
    if request.query_params:
        raise PolicyError(_NO_QUERY)
    update = validate(PolicyUpdate, await read_object(request), PolicyError)
    wants_audits = update.audit_rate not in (0, engine.deployment.policy.audit_rate)
    if wants_audits and not engine.settings.decision_log:
        raise PolicyError("audit_rate needs the decision log, which is off")
    return await engine.reconciler.change_policy(update)


@router.get("/policy/history", openapi_extra=openapi.KEYED)
async def get_policy_history(request: Request) -> PolicyHistory:
    """Every change, with its time, author and note. Needs the admin key."""
    storage = (await engine_for(request, check_admin)).storage
    return PolicyHistory(changes=await storage.call(storage.policies.history))


@router.post(
    "/model/reload", openapi_extra=openapi.with_body(openapi.inlined(Reload), required=False)
)
async def reload_model(request: Request) -> PolicyState:
    """Load the bundle again, and derive the threshold anew. Needs the admin key."""
    engine = await engine_for(request, check_admin)
    if request.query_params:
        raise InputError(_NO_QUERY)
    return await engine.reconciler.reload(
        validate(Reload, await read_object(request, optional=True))
    )


@router.get("/model", openapi_extra=openapi.KEYED)
async def get_model(request: Request) -> ModelReply:
    """The classes, the input that the model takes, its device and its risk-coverage curve."""
    engine = await engine_for(request, check_caller)
    bundle = engine.deployment.model.bundle
    return ModelReply(
        name=engine.name,
        model_version=bundle.version,
        classes=bundle.manifest.classes,
        input=bundle.manifest.input,
        device=engine.deployment.model.device.name,
        calibration_size=len(bundle.calibration),
        risk_coverage=candidates(bundle.calibration),
    )


@router.get("/model/report", response_class=HTMLResponse, openapi_extra=openapi.KEYED)
async def get_report(request: Request) -> HTMLResponse:
    """The bundle's `report.html`: what the model does on its calibration cases."""
    engine = await engine_for(request, check_caller)
    return HTMLResponse(engine.deployment.model.bundle.report, headers=_REPORT_HEADERS)
