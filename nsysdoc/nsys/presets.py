"""The flags and variables that suit a framework."""

from collections.abc import Collection, Mapping

from nsysdoc.config import Strict, load
from nsysdoc.errors import UsageError
from nsysdoc.model.command import Command, Flag
from nsysdoc.nsys.flags import spell


class Preset(Strict, frozen=True):
    flags: dict[str, str] = {}
    variables: dict[str, str] = {}


def additions(
    name: str, command: Command, environment: Mapping[str, str], known: Collection[str]
) -> tuple[tuple[Flag, ...], dict[str, str]]:
    """What a preset has that the user has not set. `known` are this nsys's flags, or empty if it did not say."""
    presets = load("presets.yaml", dict[str, Preset])
    if name not in presets:
        raise UsageError(f"there is no preset `{name}`", f"There are: {', '.join(presets)}.")
    preset = presets[name]
    wanted = {
        flag: value for flag, value in preset.flags.items() if not command.value(flag) and (flag in known or not known)
    }
    variables = {variable: value for variable, value in preset.variables.items() if variable not in environment}
    return tuple(spell(*item) for item in wanted.items()), variables
