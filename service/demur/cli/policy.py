"""`demur policy`."""

import getpass
import json
import os
from contextlib import suppress
from typing import Annotated, Any

from typer import Option

from demur.cli.options import MaxErrorOption
from demur.errors import SettingsError

_TARGETS = ("coverage", "max_error", "threshold")


def policy(
    url: Annotated[
        str | None,
        Option(envvar="DEMUR_URL", help="The service.", show_default="this machine, at DEMUR_PORT"),
    ] = None,
    coverage: Annotated[float | None, Option(help="The share of inputs to answer.")] = None,
    max_error: MaxErrorOption = None,
    threshold: Annotated[float | None, Option(help="The highest U-Score to answer.")] = None,
    audit_rate: Annotated[float | None, Option(help="The share of answers to check.")] = None,
    adaptive: Annotated[
        bool | None, Option("--adaptive/--fixed", help="Hold coverage as traffic changes.")
    ] = None,
    note: Annotated[str | None, Option(help="Why, for the history.")] = None,
    author: Annotated[str | None, Option(show_default="your login name")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the effect alone.")] = False,
) -> None:
    """Show a running service's policy, or change what is named and keep the rest.

    The key is read from DEMUR_ADMIN_KEY or DEMUR_ADMIN_KEY_FILE.
    """
    named = {"coverage": coverage, "max_error": max_error, "threshold": threshold}
    named |= {"audit_rate": audit_rate, "adaptive": adaptive}
    changes = {name: value for name, value in named.items() if value is not None}
    if not changes and (note or author or dry_run):
        raise SettingsError("nothing to change; name a target, --audit-rate or --adaptive")
    address = url or f"http://127.0.0.1:{os.environ.get('DEMUR_PORT') or 8000}"
    state = _call("GET", address)
    if changes:
        kept = state["policy"]
        if changes.keys() & _TARGETS:
            outdated = _TARGETS if coverage is not None else (*_TARGETS, "adaptive")
            kept = {name: value for name, value in kept.items() if name not in outdated}
        how = {"author": author or _login(), "note": note, "dry_run": dry_run}
        state = _call("PUT", address, kept | changes | how | {"expected_version": state["version"]})
    print(json.dumps(state, indent=2, ensure_ascii=False))


def _call(method: str, address: str, body: dict[str, Any] | None = None) -> Any:
    # Imported here, so that the other commands start without them.
    import httpx

    from demur.api.access import is_loopback
    from demur.api.settings import Keys

    keys = Keys().with_key_file(create=False)
    key = keys.admin_key or keys.api_key
    try:
        url = httpx.URL(f"{address.rstrip('/')}/policy")
        response = httpx.request(
            method,
            url,
            content=json.dumps(body) if body else None,
            headers={b"Authorization": f"Bearer {key.get_secret_value()}".encode()} if key else {},
            timeout=30,
            trust_env=not is_loopback(url.host),  # A proxy cannot reach this machine's loopback.
        )
        reply = response.json()
        if response.is_success and "policy" in reply:
            return reply
        hint = "; set DEMUR_ADMIN_KEY" if response.status_code == 401 else ""
        raise SettingsError(f"the service refuses: {reply['error']['message']}{hint}")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SettingsError(f"cannot reach {address}: {error}; check --url") from error
    except (ValueError, KeyError, TypeError) as error:
        raise SettingsError(f"{address} does not reply as Demur does; check --url") from error


def _login() -> str | None:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return getpass.getuser()
    return None
