"""Which open files keep a program from being ended."""

import subprocess

import pytest

from nsysdoc.observe.writes import files_in_mid_write


@pytest.mark.parametrize(("name", "awaited"), [("checkpoint.pt", True), ("nsys-report-ae15.qdstrm", False)])
def test_the_users_file_is_waited_for_and_the_raw_data_of_nsys_is_not(tmp_path, name, awaited):
    with (tmp_path / name).open("w") as file:
        writer = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file, stderr=subprocess.DEVNULL)
    with writer:
        assert files_in_mid_write(writer.pid) == [str(tmp_path / name)] * awaited
