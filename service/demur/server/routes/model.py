"""The routes of the model and its policy."""

import io
import zipfile

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from demur.base.errors import InputError, PolicyError
from demur.contract.comparison import Reloaded
from demur.contract.policy import PolicyHistory, PolicyState, PolicyUpdate, Reload
from demur.contract.prediction import ModelReply
from demur.selection.curve import candidates
from demur.server.access import check_admin, check_caller
from demur.server.routing import Served, router_for

# A bundle may come from anyone, so its page runs no script and shares nothing with the console.
_REPORT_HEADERS = {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    ),
    "Cache-Control": "no-cache",
}
_ZIP = "application/zip"
_FILE = {"schema": {"type": "string", "format": "binary"}}

# A dry run that was asked for in the wrong place must not become a real one.
_NO_QUERY = "this route takes no query; put dry_run and the rest in the body"

caller = router_for(check_caller)
admin = router_for(check_admin)
policy_admin = router_for(check_admin, invalid=PolicyError)
routers = caller, policy_admin, admin


@caller.get("/policy")
async def get_policy(engine: Served) -> PolicyState:
    """The policy in force, and what it does on the calibration data."""
    return engine.deployment.state


@policy_admin.put("/policy")
async def put_policy(engine: Served, update: PolicyUpdate, request: Request) -> PolicyState:
    """Replace the policy, at once and without a restart. Needs the admin key."""
    if request.query_params:
        raise PolicyError(_NO_QUERY)
    return await engine.reconciler.change_policy(update)


@policy_admin.get("/policy/history")
async def get_policy_history(engine: Served) -> PolicyHistory:
    """Every change, with its time, author and note. Needs the admin key."""
    return PolicyHistory(changes=await engine.storage.call(engine.storage.policies.history))


@admin.post("/model/reload")
async def reload_model(engine: Served, request: Request, how: Reload | None = None) -> Reloaded:
    """Load the bundle again, and derive the threshold anew. Needs the admin key."""
    if request.query_params:
        raise InputError(_NO_QUERY)
    return await engine.reconciler.reload(how or Reload())


@caller.get("/model")
async def get_model(engine: Served) -> ModelReply:
    """The classes, the input that the model takes, its device and its risk-coverage curve."""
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


@caller.get("/model/report", response_class=HTMLResponse)
async def get_report(engine: Served) -> HTMLResponse:
    """The bundle's `report.html`: what the model does on its calibration cases."""
    return HTMLResponse(engine.deployment.model.bundle.report, headers=_REPORT_HEADERS)


@admin.get("/model/bundle", response_class=Response, responses={200: {"content": {_ZIP: _FILE}}})
def get_bundle(engine: Served) -> Response:
    """The served bundle's files, for `demur retrain`. Needs the admin key."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, file in engine.deployment.model.bundle.files.items():
            archive.writestr(name, file)
    return Response(content.getvalue(), media_type=_ZIP)
