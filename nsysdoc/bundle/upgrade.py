"""Bundles of earlier formats, in today's shape. This is the only code that knows how they differ.

Format 1 has no recordings. Format 2 kept the threads of a look apart from their processes, did not record what a
thread waits on, and had more kinds of activity.
"""

from typing import Any

import msgspec

_ACTIVITIES = {"polling": "sleeping", "chore": "sleeping", "background": "sleeping", "serving": "idle"}
_OBSTACLES = {"no-gdb": "no-libdw"}


def record_of_format_2(data: bytes) -> bytes:
    record = msgspec.json.decode(data)
    for trial in record.get("trials", ()):
        standstill = _with_obstacle(trial.get("standstill") or {})
        for place in standstill.get("places", ()):
            place["activity"] = _ACTIVITIES.get(place["activity"], place["activity"])
        _upgrade_counts(standstill)
        _upgrade_sample(trial.get("snapshot") or {})
    return msgspec.json.encode(record)


def recording_of_format_2(data: bytes) -> bytes:
    lines = msgspec.json.Decoder().decode_lines(data)
    for line in lines:
        _upgrade_sample(line)
    return msgspec.json.Encoder().encode_lines(lines)


def _upgrade_sample(sample: dict[str, Any]) -> None:
    looked = {one["pid"]: one for one in (sample.get("look") or {}).pop("processes", ())}
    for process in sample.get("processes", ()):
        if seen := looked.get(process["pid"]):
            others = {thread["tid"]: thread for thread in process.get("threads", ())}
            threads = others | {
                thread["tid"]: others.get(thread["tid"], {}) | thread for thread in seen.get("threads", ())
            }
            is_python = any("frames" in thread for thread in threads.values())
            process |= {"threads": list(threads.values()), "rank": seen.get("rank"), "is_python": is_python}
            process["obstacle"] = _with_obstacle(seen).get("obstacle")
    _upgrade_counts(sample)


def _upgrade_counts(holder: dict[str, Any]) -> None:
    """They have neither their communicator nor their processes, and NCCL's own numbers for the ranks."""
    for counted in holder.get("nccl", ()):
        counted["peers"] = [{"pid": 0, "rank": rank} for rank in counted.pop("ranks", ())]


def _with_obstacle(holder: dict[str, Any]) -> dict[str, Any]:
    if obstacle := _OBSTACLES.get(holder.get("obstacle", "")):
        holder["obstacle"] = obstacle
    return holder
