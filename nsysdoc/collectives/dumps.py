"""Reading PyTorch's Flight Recorder dumps, as JSON or as pickles. A pickle is plain data here, and runs nothing."""

import io
import os
import pickle
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import msgspec

from nsysdoc.crashes.frames import python_frame
from nsysdoc.model.collectives import Collectives, Operation, RankState

MAX_BYTES, MAX_RANKS = 32 << 20, 1 << 17
_UNFINISHED, _FINISHED, _FRAMES = 32, 4, 24  # so many are kept of each rank, of each of its groups, and of a stack
_PEER = re.compile(r"(send|recv) \d+(?:->|<-)(\d{1,7})")
_WORD = re.compile(r"[\w.-]{1,64}")


class Dump(NamedTuple):
    state: RankState
    members: dict[str, tuple[int, ...]]
    titles: dict[str, str]


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise ValueError(f"it is no plain data, as it names {module[:40]}.{name[:40]}")


def may_be_dump(start: bytes) -> bool:
    is_pickle = start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05"
    is_json = start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
    return (is_pickle or is_json) and any(key in start for key in (b"pg_config", b"collective_seq_id", b"pg_status"))


def rank_in_name(name: str) -> int | None:
    """A dump does not hold its rank. PyTorch puts that at the end of the file's name."""
    found = re.search(r"(\d{1,7})(?:\.[A-Za-z]+)*$", os.path.basename(name))
    return int(found[1]) if found else None


def read_dump(data: bytes, rank: int) -> Dump:
    """Raises ValueError, with the reason."""
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
    try:
        is_pickle = data.startswith(b"\x80")
        return _dump(
            _PlainData(io.BytesIO(data)).load() if is_pickle else msgspec.json.decode(data.decode("utf-8-sig")), rank
        )
    except (pickle.UnpicklingError, EOFError, msgspec.DecodeError) as error:
        raise ValueError(f"it is cut off or damaged ({error})") from None
    except (LookupError, TypeError, AttributeError, RecursionError, MemoryError, OverflowError) as error:
        raise ValueError(f"it is not laid out as PyTorch does it ({type(error).__name__})") from None


def joined(dumps: Iterable[Dump]) -> Collectives:
    dumps = sorted(dumps, key=lambda dump: dump.state.rank)
    members = {group: ranks for dump in dumps for group, ranks in dump.members.items() if ranks}
    for group in {group for dump in dumps for group in dump.state.launched} - members.keys():
        members[group] = tuple(dump.state.rank for dump in dumps if group in dump.state.launched)
    titles = {group: title for dump in dumps for group, title in dump.titles.items()}
    return Collectives(tuple(dump.state for dump in dumps), members, titles, is_exact=True)


def _word(text: object) -> str:
    return text if isinstance(text, str) and _WORD.fullmatch(text) else ""


@lru_cache(1024)
def _ranks(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,7}", text)[:MAX_RANKS]))


def _dump(raw: Mapping[str, Any], rank: int) -> Dump:
    config, entries = raw.get("pg_config") or {}, raw.get("entries") or []
    members = {_word(name): _ranks(one["ranks"]) for name, one in config.items()}
    titles = {_word(name): _word(one.get("desc")) for name, one in config.items()}
    status = {str(local): one for local, one in (raw.get("pg_status") or {}).items()}
    # The counts go by a rank's own numbering of its groups, which follows the order in which they were made.
    in_order = len(status) == len(members) and all(map(str.isdecimal, (*status, *members)))
    names = dict(zip(sorted(status, key=int), sorted(members, key=int), strict=True)) if in_order else {}
    latest: dict[int, list[Mapping[str, Any]]] = {}
    open_entries = []
    for entry in entries:
        (latest.get(entry["pg_id"]) or latest.setdefault(entry["pg_id"], [])).append(entry)
        if entry["state"] != "completed":
            open_entries.append(entry)
    names |= {str(local): _word(own[-1]["process_group"][0]) for local, own in latest.items()}
    launched = {names[local]: int(one["last_enqueued_collective"]) for local, one in status.items() if local in names}
    launched |= {names[str(local)]: int(own[-1]["collective_seq_id"]) for local, own in latest.items()}

    def is_unfinished(entry: Mapping[str, Any]) -> bool:
        """gloo retires an entry, and never calls it completed."""
        done = int(status.get(str(entry["pg_id"]), {}).get("last_completed_collective", 1 << 62))
        is_late = not entry.get("is_p2p") and entry["collective_seq_id"] > done
        return entry["state"] != "completed" and (is_late or not entry.get("retired"))

    unfinished = list(filter(is_unfinished, open_entries))[:_UNFINISHED]
    tails = ([one for one in own[-_UNFINISHED - _FINISHED :] if not is_unfinished(one)] for own in latest.values())
    finished = sorted((one for tail in tails for one in tail[-_FINISHED:]), key=lambda one: int(one["record_id"]))
    state = RankState(
        rank,
        launched,
        tuple(_operation(entry, members, with_frames=not index) for index, entry in enumerate(unfinished)),
        tuple(_operation(entry, members, with_frames=entry is finished[-1]) for entry in finished),
    )
    return Dump(state, members, titles)


def _operation(entry: Mapping[str, Any], members: Mapping[str, tuple[int, ...]], *, with_frames: bool) -> Operation:
    group, name = _word(entry["process_group"][0]), entry["profiling_name"][:80].rpartition(":")[2]
    to = _PEER.match(name)
    peer = (members[group][int(to[2])] if members.get(group) else int(to[2])) if to else None
    frames = (one for one in (entry.get("frames") or ())[:200] if with_frames and one["filename"].endswith(".py"))
    shapes = ("x".join(str(int(length)) for length in shape[:8]) for shape in entry.get("input_sizes", ())[:4])
    return Operation(
        group,
        int(entry["p2p_seq_id" if to else "collective_seq_id"]),
        to[1] if to else _word(name),
        ", ".join(shapes),
        ", ".join(dict.fromkeys(map(_word, entry.get("input_dtypes", ())[:4]))),
        peer,
        tuple(python_frame(one["name"], one["filename"][-400:], int(one["line"])) for one in frames)[:_FRAMES],
    )
