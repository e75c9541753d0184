"""From an export of nsys to a timeline."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from nsysdoc.errors import TraceError
from nsysdoc.trace import timeline
from nsysdoc.trace.read import export as tables
from nsysdoc.trace.read.export import Export, opened, pid_of
from nsysdoc.trace.timeline import CALL, OP, STALL, Table, Timeline, process_of

_COMMAND_BUFFER_FULL = 8
_OWN_NAMES = {-1: "memcpy", -2: "memset", -3: "CUDA graph", -4: "memcpy with pageable memory"}
_MEMCPY = "CUPTI_ACTIVITY_KIND_MEMCPY"
_OVERHEAD = "CUPTI_ACTIVITY_KIND_OVERHEAD"
# Of all other calls, only a slow one can explain anything.
_TELLING = """returnValue = 0 AND nameId IN (SELECT id FROM StringIds WHERE value LIKE '%Launch%'
    OR value LIKE '%Memcpy%' OR value LIKE '%Memset%' OR value LIKE '%Synchronize%') OR "end" - start > 50000"""


def read_export(database: Path, name: str, tell: Callable[[str], None]) -> Timeline:
    def read_calls() -> tuple[Table, str]:
        with opened(database, name) as own:
            return _table(own, tables.RUNTIME, CALL, _key("globalTid"), "nameId", where=_TELLING), own.damage

    # SQLite lets go of Python's lock while it reads, so the two large tables are read at once.
    with opened(database, name) as export, ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_calls)
        try:
            ops, gpus = _operations(export, tell), _gpus(export)
            ranges, texts = _ranges(export)
        except (ValueError, TypeError, OverflowError) as error:
            raise TraceError(f"{name} is damaged: a table holds a value of the wrong kind ({error})") from None
        marked = {"overheadType", "correlationId"} <= export.columns(_OVERHEAD)  # from export schema 3.24
        stalls = _table(
            export, _OVERHEAD * marked, STALL, _key("globalTid"), where=f"overheadType = {_COMMAND_BUFFER_FULL}"
        )
        calls, damage = reading.result()
        export.damage = export.damage or damage
        names = _name(export, ops, calls)
        ranges["name"] += len(names)
        began = next(
            (row[0] for row in export.each("TARGET_INFO_SESSION_START_TIME", "CAST(utcEpochNs AS INTEGER)")), 0
        )
        census = export.census(counted=False)
        named = "name GLOB 'PROCESS_0:COMMAND' OR name GLOB 'PROCESS_0:ARGUMENT_[0-3]'"
        program = " ".join(str(row[0]) for row in export.each("META_DATA_CAPTURE", "value", where=named))
    trace = Timeline(
        "nsys export", ops, calls, stalls, [*names, *texts], census, gpus, ranges, began or 0, program=program[:400]
    )
    census.kernels = _counts(process_of(trace.ops)[trace.ops["kind"] == timeline.KERNEL])
    census.launches = _counts(process_of(trace.calls)[trace.named(trace.calls, "^cu.*Launch.*Kernel")])
    return trace


def _key(column: str) -> str:
    """Correlation ids repeat across processes."""
    return f"{pid_of(column)} << {timeline.PROCESS_SHIFT} | correlationId"


def _table(
    export: Export,
    name: str,
    dtype: np.dtype[Any],
    *columns: str,
    where: str = "1",
    tell: Callable[[int], None] | None = None,
) -> Table:
    table, count = np.zeros(0, dtype), 0
    for batch in _read_ahead(export.packed(name, ("start", '"end" - start', *columns), where)):
        values = [np.fromstring(text, np.int64, sep=",") for text in batch]
        values[1] += values[0]
        if not values[0].all():  # CUPTI gives 0 where it has no time
            values = [column[values[0] != 0] for column in values]
        table.resize(count + len(values[0]), refcheck=False)  # in place, where joining pieces would need twice the room
        for column, numbers in zip(dtype.names or (), values, strict=False):
            table[column][count:] = numbers
        count = len(table)
        if tell:
            tell(count)
    return table


def _read_ahead(batches: Iterator[list[str]]) -> Iterator[list[str]]:
    """SQLite reads the next batch while this one is turned into numbers."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while batch := coming.result():
            coming = pool.submit(next, batches, None)
            yield batch


def _operations(export: Export, tell: Callable[[str], None]) -> Table:
    def ops(name: str, label: str, blocks: str, kind: int) -> Table:
        columns = _key("globalPid"), label, "streamId", blocks, "deviceId"
        table = _table(export, name, OP, *columns, tell=lambda count: tell(f"read {count:,} GPU operations"))
        table["kind"] = kind
        return table

    parts = [
        ops(tables.KERNEL, "demangledName", "min(gridX * gridY * gridZ, 1 << 30)", timeline.KERNEL),
        ops(
            _MEMCPY,
            "-1 - 3 * (srcKind = 0 OR dstKind = 0)" if {"srcKind", "dstKind"} <= export.columns(_MEMCPY) else "-1",
            "0",
            timeline.TRANSFER,
        ),
        ops("CUPTI_ACTIVITY_KIND_MEMSET", "-2", "0", timeline.TRANSFER),
        ops(tables.GRAPH, "-3", "0", timeline.GRAPH),
    ]
    table = timeline.joined(parts, OP)
    # Each process numbers the cards that it sees from 0.
    rows = export.each("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId", where="cudaId != gpuId")
    own_numbers, processes = table["device"].copy(), process_of(table)
    for pid, own, gpu in rows:
        table["device"][(processes == pid) & (own_numbers == own)] = gpu
    return table


def _gpus(export: Export) -> dict[int, tuple[str, int]]:
    rows = export.each("TARGET_INFO_GPU", "id", "name", "smCount")
    return {int(number): (str(label), int(sms or 0)) for number, label, sms in rows}


def _ranges(export: Export) -> tuple[Table, list[str]]:
    """Their names are numbered from 0. PyTorch adds a serial number to each operator's, which is left out."""
    numbers: dict[str, int] = {}
    process = f"{pid_of('globalTid')} << {timeline.PROCESS_SHIFT}"
    columns = "start", 'ifnull("end", (SELECT max("end") FROM NVTX_EVENTS))', process, tables.RANGE_NAME
    parts = []
    for batch in export.select(
        tables.NVTX, *columns, where="eventType IN (59, 60) AND start NOT NULL AND globalTid NOT NULL"
    ):
        named = ((*row[:3], str(row[3]).partition(", op_id")[0].partition(", seq =")[0]) for row in batch)
        rows = [(start, end or start, key, numbers.setdefault(text, len(numbers))) for start, end, key, text in named]
        parts.append(np.array(rows, CALL))
    return timeline.joined(parts, CALL), list(numbers)


def _name(export: Export, *named: Table) -> list[str]:
    """Renumbers their names, so that those index the list that is returned."""
    used = np.array(sorted({number for table in named for number in timeline.distinct(table["name"])}), np.int32)
    wanted = set(used.tolist())
    strings = {number: str(text) for number, text in export.each("StringIds", "id", "value") if number in wanted}
    for table in named:
        table["name"] = np.searchsorted(used, table["name"])
    return [_OWN_NAMES.get(number) or strings.get(number, "unnamed") for number in used.tolist()]


def _counts(processes: timeline.Ints) -> dict[int, int]:
    return {process: int((processes == process).sum()) for process in timeline.distinct(processes)}
