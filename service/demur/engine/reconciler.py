"""Keep the deployment in force equal to what the store says, so that all processes agree."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from demur.base.errors import (
    BundleError,
    DatabaseError,
    DemurError,
    PolicyError,
    ReloadError,
    StalePolicyError,
)
from demur.bundle import restore_bundle
from demur.contract.comparison import Reloaded
from demur.contract.policy import Policy, PolicyChange, PolicyState, PolicyUpdate, Reload
from demur.contract.policy_flags import dropped_promises
from demur.engine.guard import GuardKeeper
from demur.engine.model_source import ModelSource
from demur.engine.settings import Settings
from demur.engine.shared_memory import SharedMemory
from demur.engine.storage import Storage
from demur.engine.trial import try_out
from demur.runtime.deployment import Deployment
from demur.runtime.loader import LoadedModel
from demur.selection.starting import Start, starting_policy

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_LOOK_AGAIN_SECONDS = 5
_COPY_SECONDS = 120
_REFUSED = "refused"  # Beside the accepted bundle's files: the version that was not.


class Reconciler:
    """Builds each next deployment on a thread, and swaps it in on the event loop."""

    _stored: PolicyChange  # The latest that is known.

    def __init__(
        self, settings: Settings, source: ModelSource, storage: Storage, memory: SharedMemory
    ) -> None:
        self._may_audit = settings.decision_log
        self.model_since = self.policy_since = time.monotonic()
        self._source = source
        self._storage = storage
        self._memory = memory
        self._seen = 0  # The last version whose policy is in force, or impossible to follow.
        self._lock = asyncio.Lock()  # Held from building a deployment until it is in force.
        self._model_has_come = asyncio.Event()
        self.guard = GuardKeeper(settings, storage)

    @property
    def deployment(self) -> Deployment:
        return self.guard.deployment

    def start(self, flags: Policy | None, *, is_new_start: bool) -> None:
        """Serve the bundle at the path or, after a refused reload, the one that was accepted."""
        accepted = self._storage.policies.accepted()
        refused = accepted.pop(_REFUSED, b"").decode()
        try:
            self._start(self._source.load(), flags, is_new_start, refused=refused)
        except (BundleError, PolicyError, ReloadError) as error:
            if not accepted:
                raise
            logger.warning("Serving the model that was last accepted, since %s", error)
            self._start(self._source.load(restore_bundle(accepted)), flags, is_new_start)

    def _start(
        self, model: LoadedModel, flags: Policy | None, is_new_start: bool, refused: str = ""
    ) -> None:
        """Take up the stored policy, unless the flags differ from those of the last start."""
        with self._storage.policies.editing() as edit:
            change = edit.latest
            flags_changed = is_new_start and edit.swap_start_policy(flags)
            if change is None or (flags and flags_changed):
                calibration = model.bundle.calibration
                start = Start(flags) if flags else starting_policy(calibration, model.classes)
                deployment = self._derive(model, start.policy, change)
                if start.note:
                    logger.warning("%s", start.note)
                if change and change.policy != deployment.policy:
                    replaced = change.policy.model_dump_json()
                    logger.warning("The flag replaces the stored %s", replaced)
                change = edit.append(deployment.state, None, start.note or "Set at start-up")
            elif model.version == refused:
                raise ReloadError(f"a reload refused the one in {self._source.path}")
            else:
                deployment = _resume(change, model)
                if deployment.version != change.version:
                    if not is_new_start:
                        raise ReloadError("the bundle has changed; reload it, or put it back")
                    change = edit.append(deployment.state, None, "Started a new model")
            if self._source.holds(model.version):
                edit.keep_accepted({})
        self._adopt(deployment, change)

    async def follow(self) -> None:
        """Take up the changes that other processes store."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(DatabaseError):
                latest = await self._storage.latest_policy()
                async with self._lock:
                    await self._catch_up(latest)

    async def follow_model(self) -> None:
        """Swap to the model that another process has put in force, once it is at the path."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._model_has_come.wait(), _LOOK_AGAIN_SECONDS)
            self._model_has_come.clear()
            if await self._find_stored_model():  # Without the lock, so policies go on changing.
                async with self._lock:
                    await self._take_up_stored_model()

    @property
    def is_behind(self) -> bool:
        """Whether another worker has acknowledged a change that this one has not taken up."""
        return self._memory.policy_version > self._seen and self._storage.is_up

    async def refresh(self) -> None:
        """Requests wait on this while `is_behind`, which only a change of policy causes."""
        async with self._lock:
            if self.is_behind:
                with suppress(DatabaseError):
                    await self._catch_up(await self._storage.latest_policy())

    async def successor(self, earlier: Deployment) -> Deployment:
        """Return what decides on inputs that were queued under `earlier`, for its model."""
        if self.is_behind:
            await self.refresh()
        if earlier.model is self.deployment.model:
            return self.deployment
        if earlier.policy != self.deployment.policy:
            with suppress(PolicyError):
                later = await asyncio.to_thread(_follow, self._stored, earlier.model)
                guard_state = later.guard.under_this_policy(earlier.guard_state)
                return replace(later, guard_state=guard_state)
        return earlier

    async def change_policy(self, update: PolicyUpdate) -> PolicyState:
        """Store a policy and put it in force or, for a dry run, say what it would do."""

        def derive(stored: PolicyChange) -> Deployment:
            if update.expected_version not in (None, stored.version):
                raise StalePolicyError(
                    f"expected_version is stale: the policy is at version {stored.version}"
                )
            return self._derive(self.deployment.model, update.policy, stored)

        if update.dry_run:
            return self._as_dry_run(await asyncio.to_thread(derive, self._stored))
        async with self._lock:
            # Or this change would hide another process's reload.
            await self._catch_up(await self._storage.latest_policy())
            await self._take_up_stored_model()
            return await self._commit(derive, update.author, update.note)

    async def reload(self, how: Reload) -> Reloaded:
        """Load the bundle again. The old model serves until the new one is warm and accepted."""

        def derive(stored: PolicyChange) -> Deployment:
            assert model is not None
            if how.policy:
                return self._derive(model, how.policy, stored)
            return _follow(stored, model, 1)

        model = None
        try:
            model = await asyncio.to_thread(self._source.load)
            candidate = await asyncio.to_thread(derive, self._stored)
            comparison = await asyncio.to_thread(try_out, self._storage, self.deployment, candidate)
            if how.dry_run:
                state = self._as_dry_run(candidate)
            else:
                if comparison.is_cleared:
                    await self.guard.clear(model.version)
                async with self._lock:
                    state = await self._commit(derive, how.author, how.note or "Reloaded the model")
        except DatabaseError:
            raise
        except DemurError as error:
            logger.warning("Not reloaded: %s", error)
            if not how.dry_run:
                await self._storage.call(self._keep_accepted, model, seconds=_COPY_SECONDS)
            raise ReloadError(f"the model is unchanged: {error}") from error
        return Reloaded(**dict(state), comparison=comparison)

    def _keep_accepted(self, refused: LoadedModel | None) -> None:
        """The path may no longer hold what is served, and a restart must still come up."""
        serving = self.deployment.model
        if refused is None or refused.version != serving.version:
            mark = {_REFUSED: refused.version.encode()} if refused else {}
            with self._storage.policies.editing() as edit:
                edit.keep_accepted({**serving.bundle.files, **mark})

    def _derive(self, model: LoadedModel, policy: Policy, last: PolicyChange | None) -> Deployment:
        """Derive the rule of a policy that is to replace the last."""
        policy = policy.completed(may_audit=self._may_audit)
        if last is None:
            return Deployment.derive(model, policy)
        if not self._may_audit and policy.audit_rate not in (None, 0, last.policy.audit_rate):
            raise PolicyError("audit_rate needs the decision log, which is off")
        dropped = dropped_promises(last.policy, policy)
        return Deployment.derive(model, policy, last.version + 1, dropped)

    def _as_dry_run(self, deployment: Deployment) -> PolicyState:
        return deployment.state.model_copy(update={"version": self._seen})

    async def _commit(
        self, derive: Callable[[PolicyChange], Deployment], author: str | None, note: str | None
    ) -> PolicyState:
        """`derive` is given the latest stored change, while no other process can add one."""

        def store() -> tuple[Deployment, PolicyChange]:
            with self._storage.policies.editing() as edit:
                if edit.latest is None:
                    raise DatabaseError("the database has lost its policies; restart the service")
                deployment = derive(edit.latest)
                if deployment.model is not self.deployment.model:
                    edit.keep_accepted({})
                return deployment, edit.append(deployment.state, author, note)

        self._adopt(*await self._storage.call(store))
        self._memory.announce(self._seen)
        await self.guard.catch_up()
        return self.deployment.state

    async def _catch_up(self, change: PolicyChange | None) -> None:
        """Put a stored policy in force on the model that is serving. Its own may come later."""
        if change is None or change.version <= self._seen:
            return
        self._stored, model = change, self.deployment.model
        wanted = change.effective.model_version
        try:
            if wanted == model.version:
                await self._take_up(model)
            elif await asyncio.to_thread(self._source.holds, wanted):
                await self._expect_model()
            else:
                logger.warning(
                    "Policy %d is for model %s, which is not here", change.version, wanted
                )
                await self._take_up(model)
        except PolicyError as error:
            logger.error("Cannot follow policy %d, so the last holds: %s", change.version, error)
        self._seen = change.version

    async def _expect_model(self) -> None:
        """The old model serves while the new one loads, unless it cannot follow the policy."""
        self._model_has_come.set()
        try:
            if self._stored.policy != self.deployment.policy:
                await self._take_up(self.deployment.model)
        except PolicyError:
            await self._take_up_stored_model()

    async def _find_stored_model(self) -> LoadedModel | None:
        """Return the model that the stored policy is for, unless that is serving or absent."""
        wanted = self._stored.effective.model_version
        if wanted == self.deployment.model.version:
            return None
        return await asyncio.to_thread(self._source.find, wanted)

    async def _take_up_stored_model(self) -> None:
        if model := await self._find_stored_model():
            try:
                await self._take_up(model)
            except PolicyError as error:
                logger.error("Model %s cannot follow the policy: %s", model.version, error)

    async def _take_up(self, model: LoadedModel) -> None:
        self._adopt(await asyncio.to_thread(_follow, self._stored, model), self._stored)

    def _adopt(self, deployment: Deployment, change: PolicyChange) -> None:
        model, serving = deployment.model, self.deployment.model if self._seen else None
        if model is not serving:
            name, device = self._storage.name, model.device
            fields = {"model_version": model.version, "device": device.name}
            what = (name, model.version, device.name, device.reason)
            logger.info("Model %s (%s) on %s: %s", *what, extra=fields)
        if serving and model.version != serving.version:
            self.model_since = time.monotonic()
        self._stored, self._seen = change, deployment.version
        self.guard.serve(deployment, change)
        self.policy_since = time.monotonic()
        logger.info(
            "Policy %d%s: %s, threshold %.4g, expected coverage %.3f",
            deployment.version,
            f" by {change.author!r}" if change.author else "",
            deployment.policy.model_dump_json(),
            deployment.effective.threshold,
            deployment.effective.expected_coverage,
            extra={"policy_version": deployment.version, "model_version": model.version},
        )
        for warning in deployment.effective.warnings:
            logger.warning("%s", warning.message)


def _resume(stored: PolicyChange, model: LoadedModel) -> Deployment:
    is_new_model = stored.effective.model_version != model.version
    try:
        return _follow(stored, model, 1 if is_new_model else 0)
    except PolicyError as error:
        raise PolicyError(
            f"the stored policy {stored.policy.model_dump_json()} does not suit this model. To "
            "replace it, give a --coverage, --max-error or --policy that the last start did not "
            f"have; or give another --name. The cause: {error}"
        ) from error


def _follow(stored: PolicyChange, model: LoadedModel, step: int = 0) -> Deployment:
    """Derive a stored policy's rule for a model, as that version or, with a step, the next."""
    made_for = stored.effective.model_version
    if stored.policy.threshold is not None and made_for not in model.versions_with_its_scores:
        raise PolicyError(
            f"its threshold was set for model {made_for}, and means nothing to another"
        )
    dropped = [w for w in stored.effective.warnings if w.code.endswith("_dropped") and not step]
    return Deployment.derive(model, stored.policy, stored.version + step, dropped)
