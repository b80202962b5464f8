"""From a command's flags to a policy: a whole one, or a change to the one in force."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from demur.base.errors import PolicyError, describe, listing
from demur.contract.policy import Limit, Policy, PolicyWarning
from demur.contract.targets import TARGET_FIELDS, leading_target


def with_changes(policy: Policy, changes: Mapping[str, object]) -> dict[str, object]:
    """Return the policy's fields with these changed, and the rest kept.

    A new target replaces those that it cannot stand beside. Within an object, None removes a key.
    """
    fields = _merged(policy.model_dump(), changes)
    targets = fields.keys() & TARGET_FIELDS.keys()
    new = targets & changes.keys()
    old = {name for name in targets - new if leading_target(new | {name})}
    if new and all(TARGET_FIELDS[name].gives_way for name in policy.model_dump().keys() & targets):
        old = set()
    kept = new | old
    if policy.bound == "band" and "max_miss" in new and "bound" not in changes:
        del fields["bound"]  # Only the sequence certifies the two together.
    outdated = {name for target in TARGET_FIELDS.keys() - kept for name in _own_fields(target)}
    outdated -= {*changes, *(name for target in kept for name in _own_fields(target))}
    return {name: value for name, value in fields.items() if name not in outdated}


def _own_fields(target: str) -> tuple[str, ...]:
    return target, *TARGET_FIELDS[target].options


def _merged(old: Mapping[str, Any], changes: Mapping[str, object]) -> dict[str, Any]:
    merged = dict(old)
    for name, value in changes.items():
        merged[name] = _merged(old.get(name, {}), value) if isinstance(value, Mapping) else value
    return {name: value for name, value in merged.items() if value is not None and value != {}}


def dropped_promises(old: Policy, new: Policy) -> list[PolicyWarning]:
    """Warn of what a change gives up, since a policy is replaced whole."""

    def name(limit: Limit) -> str:
        return (
            limit.target if limit.label is None else f"{limit.target} for {listing([limit.label])}"
        )

    warnings, kept = [], set(map(name, new.limits))
    if dropped := [name(limit) for limit in old.limits if name(limit) not in kept]:
        message = f"This change drops {' and '.join(dropped)}, which is no longer certified."
        warnings.append(PolicyWarning(code="target_dropped", message=message))
    if old.audit_rate and not new.audit_rate:
        message = "This change stops the audits, so nothing will measure the live error."
        warnings.append(PolicyWarning(code="audits_dropped", message=message))
    return warnings


def as_policy(given: object) -> Policy:
    """Take a policy, or a dictionary of its fields. Raises PolicyError."""
    if not isinstance(given, Policy | Mapping):
        raise PolicyError(f"a policy is a Policy or a dictionary, not {type(given).__name__}")
    try:
        return Policy.model_validate(given)
    except ValidationError as error:
        raise PolicyError(describe(error)) from error


def policy_from_flags(
    coverage: float | None, max_error: float | None, whole: str | None = None
) -> Policy | None:
    """Return the policy that one of three flags asks for, or None if none is given.

    `whole` is a policy in JSON, or the path of a file that holds one.
    """
    flags = {"--coverage": coverage, "--max-error": max_error, "--policy": whole}
    given = [flag for flag, value in flags.items() if value is not None]
    if not given:
        return None
    if len(given) > 1:
        raise PolicyError(f"give {given[0]} or {given[1]}, not both")
    if whole is None:
        return as_policy({"coverage": coverage, "max_error": max_error})
    return as_policy(_read(whole))


def _read(json_or_path: str) -> object:
    is_json = json_or_path.lstrip().startswith("{")
    try:
        return json.loads(json_or_path if is_json else Path(json_or_path).read_bytes())
    except OSError as error:
        raise PolicyError(
            f'--policy takes JSON, such as {{"coverage": 0.9}}, or a file that holds it; cannot '
            f"read {json_or_path[:120]}: {error.strerror}"
        ) from error
    except (ValueError, RecursionError) as error:
        source = "--policy" if is_json else json_or_path
        raise PolicyError(f"{source} is not valid JSON: {error}") from error
