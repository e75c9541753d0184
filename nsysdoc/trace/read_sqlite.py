"""From an export of nsys to a timeline."""

from typing import Any

import numpy as np

from nsysdoc.errors import TraceError
from nsysdoc.trace import export as tables
from nsysdoc.trace import timeline
from nsysdoc.trace.export import Export, pid_of
from nsysdoc.trace.timeline import CALL, OP, STALL, Table, Timeline

_COMMAND_BUFFER_FULL = 8
_OWN_NAMES = {-1: "memcpy", -2: "memset", -3: "CUDA graph"}


def read_export(export: Export, name: str) -> Timeline:
    def table(name: str, dtype: np.dtype[Any], *columns: str, where: str = "1") -> Table:
        batches = export.select(
            name, *(f"coalesce({column}, 0)" for column in ("start", '"end"', *columns)), where=where
        )
        return timeline.joined([np.array(batch, dtype) for batch in batches], dtype)

    def key(column: str) -> str:  # correlation ids repeat across processes
        return f"{pid_of(column)} << {timeline.PROCESS_SHIFT} | correlationId"

    def ops(name: str, label: str, blocks: str, kind: int) -> Table:
        return table(name, OP, key("globalPid"), label, "deviceId", "streamId", blocks, str(kind))

    overhead = "CUPTI_ACTIVITY_KIND_OVERHEAD"
    marked = {"overheadType", "correlationId"} <= export.columns(overhead)  # from export schema 3.24
    try:
        operations = np.concatenate([
            ops(tables.KERNEL, "demangledName", "gridX * gridY * gridZ", timeline.KERNEL),
            ops("CUPTI_ACTIVITY_KIND_MEMCPY", "-1", "0", timeline.TRANSFER),
            ops("CUPTI_ACTIVITY_KIND_MEMSET", "-2", "0", timeline.TRANSFER),
            ops(tables.GRAPH, "-3", "0", timeline.GRAPH),
        ])  # fmt: skip
        calls = table(tables.RUNTIME, CALL, key("globalTid"), "nameId")
        stalls = table(
            overhead if marked else "", STALL, key("globalTid"), where=f"overheadType = {_COMMAND_BUFFER_FULL}"
        )
        gpus = {
            int(n): (str(label), int(sms or 0))
            for n, label, sms in export.each("TARGET_INFO_GPU", "id", "name", "smCount")
        }
    except (ValueError, TypeError, OverflowError) as error:
        raise TraceError(f"{name} is damaged: a table holds a value of the wrong kind ({error})") from None
    used = np.unique(np.concatenate([operations["name"], calls["name"]]))
    wanted = set(used.tolist())
    strings = {
        number: str(text) for number, text in export.each("StringIds", "id", "value") if number in wanted
    } | _OWN_NAMES
    for rows in (operations, calls):
        rows["name"] = np.searchsorted(used, rows["name"])
    names = [strings.get(number, "unnamed") for number in used.tolist()]
    return Timeline("nsys export", operations, calls, stalls, names, export.census(), gpus)
