"""The end of every command that has a verdict: write the bundle, show the answer, choose the exit code."""

import re
import sys
from pathlib import Path
from typing import Any

from nsysdoc.bundle.format import Packing, Written
from nsysdoc.config import Settings
from nsysdoc.errors import BundleError
from nsysdoc.model.answer import Answer
from nsysdoc.model.record import Record
from nsysdoc.model.terms import Verdict
from nsysdoc.model.units import size
from nsysdoc.render import jsondoc
from nsysdoc.render.terminal import Screen
from nsysdoc.render.text import listed

_KINDS = {
    "host": "the host name",
    "user": "the user name",
    "home": "the home folder",
    "cwd": "this folder",
    "address": "addresses",
}


def try_pack(record: Record, settings: Settings, scratch: Path | None, packing: Packing) -> Written | BundleError:
    """A disk that is full must not cost the verdict."""
    from nsysdoc.commands.pack import pack

    try:
        return pack(record, settings, scratch, packing)
    except BundleError as error:
        return error


def present(
    answer: Answer,
    bundle: Written | BundleError | None,
    *,
    as_json: bool,
    stderr: bool = False,
    source: str | None = None,
    **more: Any,
) -> int:
    screen = Screen(stderr=as_json or stderr)
    if as_json:
        written = bundle if isinstance(bundle, Written) else None
        safety = {"bundle_safe": written.safe} if written else {}
        sys.stdout.write(
            jsondoc.dumps(jsondoc.of_answer(answer, str(written.path) if written else source, **safety, **more))
        )
    else:
        screen.answer(answer)
    show_bundle(screen, bundle)
    return exit_code(answer)


def exit_code(answer: Answer) -> int:
    return 0 if answer.verdict is Verdict.HEALTHY else 1


def show_bundle(screen: Screen, bundle: Written | BundleError | None) -> None:
    if bundle is None:
        return
    screen.line()
    if isinstance(bundle, BundleError):
        screen.field("No bundle", [f"{bundle}. {bundle.hint}"], "bold red", width=11)
        return
    state = "secrets masked); post.md inside is ready to paste" if bundle.safe else "NOT SAFE TO POST)"
    screen.field("Bundle", [f"{bundle.path} ({size(bundle.size)}, {state}"], width=8)
    screen.field("Masked", [_masked(bundle)], "dim", width=8, text_style="dim")
    if bundle.cuts:
        left_out = size(sum(cut.size - cut.kept for cut in bundle.cuts))
        screen.field(
            "Cut", [f"{left_out} from {listed((cut.name for cut in bundle.cuts), 2)}"], "dim", width=8, text_style="dim"
        )
    screen.field("Warning", bundle.warnings, "bold red", width=8)


def _masked(bundle: Written) -> str:
    from nsysdoc.bundle.secrets import Secret

    names = {alias[8:-1] for alias in bundle.masked if alias.startswith("<masked:")}
    ordered = sorted(names, key=lambda name: (not Secret(name, "").is_credential, name))
    kinds = {re.split(r"[-:>]", alias[1:])[0] for alias in bundle.masked}
    parts = [f"the value of {listed(ordered, 3)}"] if names else []
    return (
        "; ".join([*parts, *filter(None, [", ".join(text for kind, text in _KINDS.items() if kind in kinds)])])
        or "nothing"
    )
