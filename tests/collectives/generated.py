"""Flight Recorder dumps of a job with tensor-parallel groups of 8, in which one rank goes wrong at the last step."""

import pickle

FRAMES = [
    {"name": "all_reduce", "filename": "/venv/site-packages/torch/distributed/distributed_c10d.py", "line": 3068},
    {"name": "step", "filename": "/job/train.py", "line": 17},
]


def entry(index, local, group, number, **changed):
    return {
        "frames": FRAMES,
        "record_id": index,
        "pg_id": local,
        "process_group": (group, "tensor" if local else "default_pg"),
        "thread_name": "python3",
        "collective_seq_id": number,
        "p2p_seq_id": 0,
        "op_id": number,
        "profiling_name": "nccl:all_reduce",
        "time_created_ns": 1_798_537_590_056_812_187 + index,
        "input_sizes": [[1024, 4]],
        "input_dtypes": ["Float"],
        "output_sizes": [[1024, 4]],
        "output_dtypes": ["Float"],
        "state": "completed",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": 1_798_537_590_101_995_553 + index,
        "retired": True,
        "timeout_ms": 12000,
        "is_p2p": False,
    } | changed


def dump(rank, size, odd, fault, steps=4):
    """Each step has one operation in the rank's own group, and then one in the whole job."""
    first, waits = rank // 8 * 8, {"state": "scheduled", "retired": False}
    group = str(rank // 8 + 1)
    entries = [
        entry(2 * n + turn, 1 - turn, "0" if turn else group, n + 1) for n in range(steps - 1) for turn in (0, 1)
    ]
    is_held_up = rank // 8 == odd // 8 and (fault != "unfinished" or rank == odd) and fault != "network"
    own = entry(2 * steps, 1, group, steps, **(waits if is_held_up else {}))
    if rank == odd:
        changes = {
            "kind": {"profiling_name": "nccl:broadcast"},
            "size": {"input_sizes": [[1000, 4]]},
            "type": {"input_dtypes": ["Half"]},
        }
        own |= changes.get(fault, {})
    last = [own, entry(2 * steps + 1, 0, "0", steps, **waits)]
    if rank == odd and fault in ("absent", "order"):
        last = last[::-1] * (fault == "order")
    config = {
        "0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(size)))},
        group: {"name": group, "desc": "tensor", "ranks": str(list(range(first, first + 8)))},
    }
    return {"version": "2.10", "pg_config": config, "entries": [*entries, *last]}


def write(folder, size, odd, fault, steps=4, encode=pickle.dumps):
    for rank in range(size):
        if not (fault == "no-dump" and rank == odd):
            (folder / f"trace_rank_{rank}").write_bytes(encode(dump(rank, size, odd, fault, steps)))
