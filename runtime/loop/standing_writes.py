"""Lists the writes of a failed sub-agent or program in its error, which is all that its caller sees."""

from dataclasses import replace

from ...errors import Unavailable
from ...tools.results import to_text
from ..schema.commands import ClaimedTask, TaskResult
from ..schema.runs import Failure
from ..store.store import Store


async def with_standing_writes(result: TaskResult, claim: ClaimedTask, store: Store) -> TaskResult:
    error = result.error
    if not error:
        return result
    try:
        ledger = await store.ledgers.of(claim).read()
    except Unavailable:  # the caller's own writes are checked against the ledger all the same
        message = f"{error.message} It may have made writes before it failed."
        return replace(result, error=Failure(code=error.code, message=message))
    made = "; ".join(
        f"{write.tool}({to_text(write.args)})" + (" (perhaps)" if write.is_in_doubt else "")
        for write in ledger.writes
        if write.is_made_under(claim.spec) and (write.was_made or write.is_in_doubt)
    )
    message = f"{error.message} Before it failed, it had made these writes, which stand: {made}"
    return replace(result, error=Failure(code=error.code, message=message)) if made else result
