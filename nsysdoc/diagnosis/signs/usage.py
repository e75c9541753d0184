"""Command lines that nsys refuses."""

import difflib
import re

from nsysdoc.config import default_matrix
from nsysdoc.diagnosis.scene import Scene, Sighting
from nsysdoc.model.command import Change, Changes, Edit, Flag
from nsysdoc.nsys import line
from nsysdoc.nsys.flags import spell


def mangled_flag(scene: Scene) -> Sighting | None:
    mangled = [flag for flag in scene.command.flags if flag.mangled]
    if not mangled:
        return None
    typed = [" ".join(flag.words) for flag in mangled]
    evidence = [
        f"`{' '.join(flag.words)}` should be `{line.join(spell(flag.name, flag.value).words)}`" for flag in mangled
    ]
    return Sighting(evidence, {"flag": typed[0]}, typed, [(Change(Edit.REPAIR),)], proven=True)


def unknown_flag(scene: Scene) -> Sighting | None:
    found = re.search(r"unrecognised option '(-[^'=]+).*|option .*is ambiguous and matches '-*([\w-]+).*", scene.said)
    if not found:
        return None

    def is_meant(flag: Flag) -> bool:
        if found[1]:
            return flag.words[0].startswith(found[1])
        return found[2].startswith(flag.name) and flag.name not in scene.host.flags

    flag = next(filter(is_meant, scene.command.flags), None)
    if not flag or flag.mangled:
        return None
    typed, drop = flag.words[0].partition("=")[0], Change(Edit.UNSET_FLAG, flag.name)
    near = [found[2]] if found[2] else difflib.get_close_matches(flag.name, scene.host.flags, 1, 0.85)
    remedies: list[Changes] = [(drop, Change(Edit.SET_FLAG, name, flag.value)) for name in near]
    evidence = [f"nsys said: {found[0][:200]}", *(f"the nearest flag that it has is --{name}" for name in near)]
    values = {"flag": typed, "version": scene.host.nsys.version}
    return Sighting(evidence, values, [typed], [*remedies, (drop,)], proven=True)


def refused_value(scene: Scene) -> Sighting | None:
    found = re.search(r"Illegal --([\w-]+) .*|option '--([\w-]+)' cannot be specified more than once", scene.said)
    if not found or any(flag.mangled for flag in scene.command.flags):
        return None
    name = found[1] or found[2]
    values = [flag.value for flag in scene.command.flags if flag.name == name]
    if found[2] and values:
        change = Change(Edit.SET_FLAG, name, ",".join(values) if name in ("trace", "env-var") else values[-1])
    elif name == "trace" and (tracer := re.search(r"'(.*)'", found[0])):
        change = Change(Edit.UNTRACE, tracer[1])
    else:
        change = Change(Edit.UNSET_FLAG, name)
    near = (
        difflib.get_close_matches(change.name, default_matrix().tracers, 1, 0.7) if change.edit is Edit.UNTRACE else []
    )
    remedies: list[Changes] = [(change, Change(Edit.TRACE, tracer)) for tracer in near if tracer != change.name]
    flag = f"-t {change.name}" if change.edit is Edit.UNTRACE else f"--{name}"
    known = {"flag": flag, "version": scene.host.nsys.version}
    return Sighting([f"nsys said: {found[0][:200]}"], known, remedies=[*remedies, (change,)], proven=True)
