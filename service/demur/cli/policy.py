"""`demur policy` and `demur reload`, which change what a running service does."""

import logging
from collections.abc import Callable, Mapping, Sequence
from inspect import Signature, signature
from typing import Annotated, Any, Literal

from typer import Option

from demur.base.errors import SettingsError, listing
from demur.cli.options import PolicyOption
from demur.cli.remote import AuthorOption, DryRunOption, NoteOption, UrlOption, connect, login_name
from demur.contract.policy import PolicyState
from demur.contract.policy_flags import policy_from_flags, with_changes
from demur.contract.promise import Promise
from demur.contract.targets import TARGET_FIELDS
from demur.selection.bounds import percent_interval

logger = logging.getLogger(__name__)

# By the name of the command's argument.
_SETTINGS = {
    setting.flag.removeprefix("--").replace("-", "_"): setting
    for target in TARGET_FIELDS.values()
    for setting in target.settings
}


def _with_target_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags of every target in the place of the command's `**targets`."""
    first, *others, _ = signature(command).parameters.values()
    flags = []
    for name, setting in _SETTINGS.items():
        unit, scale = ("RATE", ", from 0 to 1") if setting.is_share else ("NUMBER", "")
        annotation: object = Annotated[
            float | None, Option(metavar=unit, help=f"{setting.label}{scale}.")
        ]
        if setting.per_class:
            text = f"{setting.label} for a class{scale}. Repeatable; LABEL= alone removes it."
            annotation = Annotated[list[str] | None, Option(metavar=f"LABEL={unit}", help=text)]
        flags.append(first.replace(name=name, annotation=annotation))
    command.__signature__ = Signature([first, *flags, *others])  # type: ignore[attr-defined]
    return command


@_with_target_flags
def policy(
    url: UrlOption = None,
    bound: Annotated[
        Literal["band", "sequence"] | None,
        Option(help="`band`, for a --max-error that you picked from the results."),
    ] = None,
    audit_rate: Annotated[float | None, Option(help="The share of answers to check.")] = None,
    adaptive: Annotated[
        bool | None, Option("--adaptive/--fixed", help="Hold coverage as traffic changes.")
    ] = None,
    guard: Annotated[
        bool | None, Option(help="Refer more when labels show that a certified rate is slipping.")
    ] = None,
    note: NoteOption = None,
    author: AuthorOption = None,
    dry_run: DryRunOption = False,
    **targets: Any,
) -> None:
    """Show a running service's policy, or change what is named and keep the rest.

    The key is read from DEMUR_ADMIN_KEY or DEMUR_ADMIN_KEY_FILE.
    """
    options = {"bound": bound, "audit_rate": audit_rate, "adaptive": adaptive, "guard": guard}
    changes = _target_changes(targets) | {n: v for n, v in options.items() if v is not None}
    if not changes and (note or author or dry_run):
        raise SettingsError("nothing to change; name a target, --audit-rate or another flag")
    with connect(url, "admin") as client:
        state = client.get_policy()
        if changes:
            state = client.set_policy(
                with_changes(state.policy, changes),
                author=author or login_name(),
                note=note,
                expected_version=state.version,
                dry_run=dry_run,
            )
    _print_state(state)


def reload(
    url: UrlOption = None,
    policy: PolicyOption = None,
    note: NoteOption = None,
    author: AuthorOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Have a running service load the bundle that is now at its path.

    It keeps its policy unless it is given one, and first tries the model on recent labelled cases.

    The key is read from DEMUR_ADMIN_KEY or DEMUR_ADMIN_KEY_FILE.
    """
    asked = policy_from_flags(None, None, policy)
    with connect(url, "admin") as client:
        old = client.get_policy().effective.model_version
        state = client.reload_model(
            policy=asked, author=author or login_name(), note=note, dry_run=dry_run
        )
    _print_state(state)
    comparison = state.comparison
    tried = f"Tried on {comparison.cases:,} recent labelled cases. " if comparison.cases else ""
    logger.info("%s%s", tried, comparison.verdict)
    new = state.effective.model_version
    if new == old:
        logger.warning("The bundle at the service's path is the model that it served already")
    else:
        logger.info("Model %s %s %s", new, "would replace" if dry_run else "has replaced", old)


def _print_promise(promise: Promise) -> None:
    """In words and first, on stderr, since stdout is the JSON that programs read."""
    is_kept = promise.state in ("holding", "unwatched")
    level = logging.INFO if is_kept else logging.WARNING
    since = f"{promise.since:%Y-%m-%d %H:%M} UTC"
    logger.log(level, "The promise is %s, since %s. %s", promise.state, since, promise.note)
    for target in promise.targets:
        name = "Error" if target.label is None else f"Misses of {listing([target.label])}"
        audited = "no labelled audits yet"
        if target.audited is not None and target.lower is not None and target.upper is not None:
            interval = percent_interval(target.lower, target.upper)
            audited = f"{target.audited:.1%} ({interval}) in {target.audits:,} recent audits"
            audited += "; over time " + ", ".join(f"{s.audited:.0%}" for s in target.history[-8:])
        logger.info("%s: at most %g%%; %s", name, 100 * target.limit, audited)
    logger.info(
        "Certified on %s, on %s cases",
        f"{promise.certified_at:%Y-%m-%d}",
        f"{promise.certified_cases:,}",
    )


def _print_state(state: PolicyState) -> None:
    if state.promise:
        _print_promise(state.promise)
    print(state.model_dump_json(indent=2), flush=True)
    for warning in state.effective.warnings:
        logger.warning("%s", warning.message)


def _target_changes(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Put each flag that was given in its place in a policy."""
    changes: dict[str, Any] = {}
    for name, value in flags.items():
        if value is None:
            continue
        setting, place = _SETTINGS[name], changes
        *parents, leaf = setting.path.split(".")
        for parent in parents:
            place = place.setdefault(parent, {})
        place[leaf] = _by_class(setting.flag, value) if setting.per_class else value
    return changes


def _by_class(flag: str, pairs: Sequence[str]) -> dict[str, float | None]:
    values: dict[str, float | None] = {}
    for pair in pairs:
        label, _, number = pair.rpartition("=")  # A label, such as <=50K, may hold the sign too.
        try:
            values[label] = float(number) if number else None
        except ValueError:
            label = ""
        if not label:
            raise SettingsError(
                f"{flag} takes a label and a number, as in fraud=0.05, not {pair!r}"
            )
    return values
