"""Who may call what."""

import secrets
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import Scope

from demur.base.errors import ForbiddenError, UnauthorizedError
from demur.base.machine import is_loopback
from demur.contract.review import Asker
from demur.engine.settings import Settings
from demur.server.bodies import validate

_FORWARDING_HEADERS = ("forwarded", "via", "x-real-ip")


def check_caller(scope: Scope, settings: Settings) -> None:
    """Prediction and reading are open until DEMUR_API_KEY is set."""
    if settings.api_key and not _bears(Headers(scope=scope), settings.api_key, settings.admin_key):
        raise UnauthorizedError("send the API key as 'Authorization: Bearer KEY'")


def check_admin(scope: Scope, settings: Settings) -> None:
    """Without DEMUR_ADMIN_KEY, only a direct caller on this machine is an admin."""
    headers = Headers(scope=scope)
    if settings.admin_key:
        if not _bears(headers, settings.admin_key):
            raise UnauthorizedError("send the admin key as 'Authorization: Bearer KEY'")
    elif cause := _why_not_local(headers, settings):
        raise ForbiddenError(f"{cause}, so this route needs DEMUR_ADMIN_KEY set on the service")


def check_reviewer(scope: Scope, settings: Settings) -> None:
    if _bears(Headers(scope=scope), settings.review_key):
        return
    try:
        check_admin(scope, settings)
    except (UnauthorizedError, ForbiddenError):
        if settings.review_key:
            raise UnauthorizedError("send the review key as 'Authorization: Bearer KEY'") from None
        raise


def check_caller_or_reviewer(scope: Scope, settings: Settings) -> None:
    if not is_reviewer(scope, settings):
        check_caller(scope, settings)


def is_reviewer(scope: Scope, settings: Settings) -> bool:
    try:
        check_reviewer(scope, settings)
    except (UnauthorizedError, ForbiddenError):
        return False
    return True


def reviewer_name(scope: Scope, settings: Settings, given: str | None) -> str | None:
    """Where a signing-in proxy names reviewers, the review key can give no name of its own."""
    headers, header = Headers(scope=scope), settings.reviewer_header
    if not (header and _bears(headers, settings.review_key)):
        return given
    if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        # The proxy adds the key to whatever bears the reviewer's cookie.
        raise ForbiddenError("the request comes from another site's page")
    # Starlette reads a header as Latin-1, and proxies send UTF-8.
    names = [each.encode("latin-1").decode(errors="replace") for each in headers.getlist(header)]
    if len(names) > 1:
        raise ForbiddenError(f"{header} came twice; the proxy must replace it, not add to it")
    if names and names[0]:
        return validate(Asker, {"reviewer": names[0]}).reviewer
    if given:
        raise ForbiddenError(f"a reviewer's name is taken only from the proxy's header {header}")
    return None


def _bears(headers: Headers, *keys: SecretStr | None) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = token.strip().encode("latin-1")
    return scheme.lower() == "bearer" and any(
        secrets.compare_digest(offered, key.get_secret_value().encode()) for key in keys if key
    )


def _why_not_local(headers: Headers, settings: Settings) -> str | None:
    """Loopback alone is no proof: a web page or a proxy on this machine also connects from it."""
    host = headers.get("host", "")
    if not is_loopback(settings.host):
        return "the service listens beyond loopback"
    if any(name in _FORWARDING_HEADERS or name.startswith("x-forwarded-") for name in headers):
        return "the request was forwarded"
    if not is_loopback(_host_name(host)):
        return "the request's Host is not this machine"
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return "the request comes from another origin"
    return None


def _host_name(host_header: str) -> str | None:
    try:
        return urlsplit(f"//{host_header}").hostname
    except ValueError:
        return None
