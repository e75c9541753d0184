"""The helper process that starts each command."""

import psutil

from nsysdoc.host.keeper import Keeper
from nsysdoc.host.short_command import ask


def test_an_environment_larger_than_a_socket_holds_arrives_whole():
    environment = {f"V{number}": "x" * 100_000 for number in range(8)}
    assert ask(["/bin/sh", "-c", "echo ${#V0} ${#V7}"], environment, 30) == (0, "100000 100000\n")


def test_a_keeper_that_is_never_given_a_command_ends_without_a_word(capfd):
    with Keeper({}) as keeper:
        pass
    assert (psutil.pid_exists(keeper.pid), capfd.readouterr().err) == (False, "")
