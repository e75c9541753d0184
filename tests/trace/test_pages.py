"""The decoder of SQLite's pages, held to SQLite itself."""

import contextlib
import random
import sqlite3

import numpy as np
import pytest

from nsysdoc.trace.read.export import opened
from nsysdoc.trace.read.pages import numbers

EDGES = [sign * (1 << bits) + step for bits in (0, 7, 15, 23, 31, 47, 62) for sign in (1, -1) for step in (-1, 0)]


def written(path, rows, page_size=4096, rowids=None):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"PRAGMA synchronous = OFF; PRAGMA page_size = {page_size}")
        database.execute("CREATE TABLE StringIds (id, value)")
        database.execute("CREATE TABLE t (a, b, c, d)")
        numbered = zip(rowids or range(1, len(rows) + 1), rows, strict=True)
        database.executemany("INSERT INTO t (rowid, a, b, c, d) VALUES (?, ?, ?, ?, ?)", ((n, *r) for n, r in numbered))
    return path


def decoded(path, *columns):
    with opened(path, "trace") as export:
        batches = [np.array(batch).T for batch in numbers(export, "t", *columns)]
        return [tuple(row) for batch in batches for row in batch.tolist()], export.damage


@pytest.mark.parametrize("seed", range(6))
def test_every_integer_comes_out_as_it_went_in(tmp_path, seed):
    chance, count = random.Random(seed), [0, 1, 300, 5000][seed % 4]
    values = [*EDGES, 1, (1 << 63) - 1, -(1 << 63), None, 0.5, "text"]
    rows = [(*chance.choices(values, k=3), "x" * chance.choice([0] * 99 + [70_000])) for _ in range(count)]
    rowids = chance.sample(range(-(1 << 61), 1 << 61), count) if seed % 2 else list(range(1, count + 1))
    path = written(tmp_path / "t.sqlite", rows, (512, 4096, 65536)[seed % 3], rowids)
    in_order = [row for _, row in sorted(zip(rowids, rows, strict=True), key=lambda pair: pair[0])]
    expected = [tuple(value if isinstance(value, int) else 0 for value in (row[2], row[0])) for row in in_order]
    assert decoded(path, "c", "a") == (expected, "")


def test_a_row_with_a_long_text_before_a_number_is_left_out_and_that_is_said(tmp_path):
    path = written(tmp_path / "t.sqlite", [(1, 2, 3, 4), ("x" * 500, 2, 3, 4), (5, 6, 7, 8)])
    assert decoded(path, "b") == ([(2,), (6,)], "a part of t cannot be read")
    assert decoded(path, "e") == ([], "no such column: e")


@pytest.mark.parametrize("seed", range(4))
def test_damaged_pages_raise_nothing(tmp_path, seed):
    chance, path = random.Random(seed), written(tmp_path / "t.sqlite", [(n, n, n, n) for n in range(5000)], 512)
    whole = path.read_bytes()
    for _ in range(25):
        damaged = bytearray(whole)
        for page in (2, *chance.sample(range(2, len(whole) // 512), 10)):  # the table's root is the third
            damaged[page * 512 + chance.choice([chance.randrange(16), chance.randrange(512)])] = chance.randrange(256)
        path.write_bytes(damaged)
        assert len(decoded(path, "a", "d")[0]) <= len(whole)


def test_a_file_that_is_cut_gives_the_rows_before_the_cut(tmp_path):
    path = written(tmp_path / "t.sqlite", [(n, n, n, n) for n in range(5000)])
    path.write_bytes(path.read_bytes()[:-5000])
    rows, damage = decoded(path, "b")
    assert (rows == [(n,) for n in range(len(rows))], 4000 < len(rows) < 5000, bool(damage)) == (True, True, True)
