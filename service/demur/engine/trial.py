"""Try a candidate on recent labelled cases, before it replaces what is served."""

from demur.contract.comparison import Comparison
from demur.engine.storage import Storage
from demur.runtime.deployment import Deployment


async def try_out(storage: Storage, serving: Deployment, candidate: Deployment) -> Comparison:
    return Comparison(cases=0, verdict="It was not tried on labelled cases.")
