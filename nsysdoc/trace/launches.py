"""Which calls put work into a GPU's queue, and when that work began to run."""

import numpy as np

from nsysdoc.trace.intervals import PIECE, count_up_to
from nsysdoc.trace.table import Ints, Mask
from nsysdoc.trace.timeline import PROCESS_SHIFT, Timeline

NEVER = np.iinfo(np.int64).max // 2


def take_out_launches(trace: Timeline) -> None:
    """Moves them from `trace.calls` to `trace.launches`. They are most of the calls, so a copy would cost much."""
    if not len(trace.ops) or not len(trace.calls):
        return
    work, ran, queued = _work_of_calls(trace)
    if (firsts := _firsts(trace.calls["key"][queued])) is not None:  # a driver call inside a runtime call has its key
        kept = np.flatnonzero(queued)[firsts]
        queued[:] = False
        queued[kept] = True
    work, ran, launches = work[queued], ran[queued], trace.calls.take_out(queued)
    for column, source in (("op", "name"), ("runs", "start"), ("device", "device"), ("stream", "stream")):
        launches.columns[column] = trace.ops[source][work]
    launches["runs"][~ran] = NEVER
    trace.launches = launches


def _work_of_calls(trace: Timeline) -> tuple[Ints, Mask, Mask]:
    """For each call: an operation, whether that is its own, and whether it queued one."""
    firsts, wanted = _firsts(trace.ops["key"]), trace.calls["key"]  # the nodes of a graph share one launch
    keys = trace.ops["key"] if firsts is None else trace.ops["key"][firsts]
    place, ran = np.empty(len(wanted), np.int64), np.empty(len(wanted), bool)
    for piece in (slice(first, first + PIECE) for first in range(0, len(wanted), PIECE)):
        place[piece] = np.minimum(count_up_to(keys, wanted[piece] - 1), len(keys) - 1)
        ran[piece] = (keys[place[piece]] == wanted[piece]) & (wanted[piece] >= 0)
    # Launches whose work had not run when the trace ended were queued too. They follow the last that did run.
    others = np.flatnonzero(~ran & trace.named(trace.calls, "Launch|Mem(cpy|set).*Async"))
    wanted = wanted[others]
    place[others] -= (keys[place[others]] >> PROCESS_SHIFT != wanted >> PROCESS_SHIFT) & (place[others] > 0)
    found, queued = keys[place[others]], ran.copy()
    queued[others[(found >> PROCESS_SHIFT == wanted >> PROCESS_SHIFT) & (found < wanted)]] = True
    return place if firsts is None else firsts[place], ran, queued


def _firsts(keys: Ints) -> Ints | None:
    """Where each distinct key first stands, in the order of the keys. None if they are distinct and in order."""
    return None if (keys[1:] > keys[:-1]).all() else np.unique(keys, return_index=True)[1]
