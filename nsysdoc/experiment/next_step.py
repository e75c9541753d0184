"""The `diagnose` that would meet the fault of a guarded run again."""

import math
from collections.abc import Sequence

from nsysdoc.config import Settings
from nsysdoc.model.record import Record
from nsysdoc.model.server import Script

_SLACK = 1.5  # a second run may take so much longer to get there


def diagnose_words(record: Record, settings: Settings, carried: Sequence[str], saved: Sequence[str]) -> list[str]:
    """`carried` are the user's own options. Only a command that starts nsys itself could overwrite what is `saved`."""
    command, script, trial = record.command, record.server or Script(), record.trials[0]
    given = {"--health": script.health, "--ready": script.ready, "--warm-up": script.warm_up, "--load": script.load}
    began = (trial.stall.at - trial.stall.held) * _SLACK if trial.stall else 0.0
    if began > settings.limits.busy / 2 and not record.server:
        given["--observe"] = str(math.ceil((began + 2 * settings.limits.quiet) / 10) * 10)
    options = [word for option, value in given.items() if value for word in (option, value)]
    if command.outer:
        kept = (word for path in saved for word in ("--keep", path))
        return ["nsysdoc", "diagnose", *carried, *options, *kept, "--", *command.outer.words]
    line = (*command.assignments, command.nsys, command.verb, *(word for flag in command.flags for word in flag.words))
    return ["nsysdoc", "diagnose", *carried, *options, "--", *line, *command.app]
