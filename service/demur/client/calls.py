"""The calls about the model and the policy."""

from collections.abc import Mapping

import httpx

from demur.base.errors import PolicyError
from demur.client.endpoint import Endpoint, Steps, json_body
from demur.contract.comparison import Reloaded
from demur.contract.policy import Policy, PolicyState, PolicyUpdate, Reload
from demur.contract.policy_flags import as_policy
from demur.contract.prediction import ModelReply


def get_model(endpoint: Endpoint) -> Steps[ModelReply]:
    """The model's name, classes, input schema and risk-coverage curve."""
    return endpoint.ask("GET", "/model", ModelReply)


def get_bundle(endpoint: Endpoint) -> Steps[bytes]:
    """The bundle that is being served, as a zip file."""

    def read(reply: httpx.Response) -> bytes:
        if not reply.content.startswith(b"PK"):
            raise ValueError("it is no zip file")
        return reply.content

    return endpoint.send("GET", "/model/bundle", read)


def get_policy(endpoint: Endpoint) -> Steps[PolicyState]:
    """The policy in force, its version and its effect."""
    return endpoint.ask("GET", "/policy", PolicyState)


def set_policy(
    endpoint: Endpoint,
    policy: Policy | Mapping[str, object],
    *,
    author: str | None = None,
    note: str | None = None,
    expected_version: int | None = None,
    dry_run: bool = False,
) -> Steps[PolicyState]:
    """Replace the policy whole. With `expected_version`, only if that is still in force."""
    how = {"author": author, "note": note, "expected_version": expected_version, "dry_run": dry_run}
    fields = dict(policy if isinstance(policy, Mapping) else as_policy(policy))
    misplaced = how.keys() & fields
    if misplaced:
        raise PolicyError(f"{min(misplaced)} is an argument of set_policy, not part of the policy")
    body = json_body(PolicyUpdate, fields | how, PolicyError)
    # A repeat would add to the history, and could undo a change that another has made meanwhile.
    return endpoint.ask("PUT", "/policy", PolicyState, body=body, repeatable=dry_run)


def reload_model(
    endpoint: Endpoint,
    policy: Policy | Mapping[str, object] | None = None,
    *,
    author: str | None = None,
    note: str | None = None,
    dry_run: bool = False,
) -> Steps[Reloaded]:
    """Serve the bundle that is now at the service's path or, for a dry run, only try it.

    A `policy` is applied with the model, or not at all.
    """
    fields = {"policy": policy, "author": author, "note": note, "dry_run": dry_run}
    body = json_body(Reload, fields, PolicyError)
    return endpoint.ask("POST", "/model/reload", Reloaded, body=body, repeatable=dry_run)
