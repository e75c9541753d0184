"""The end of every command that has a verdict: show the answer and the bundle, and choose the exit code."""

import re
import sys

from nsysdoc.bundle.format import Written
from nsysdoc.errors import BundleError
from nsysdoc.model.answer import Answer
from nsysdoc.model.results import Diagnosis
from nsysdoc.model.terms import Verdict
from nsysdoc.model.units import size
from nsysdoc.render.terminal import Screen
from nsysdoc.render.text import listed

_KINDS = {
    "host": "the host name",
    "user": "the user name",
    "home": "the home folder",
    "cwd": "this folder",
    "address": "addresses",
}


def present(result: Diagnosis, bundle: Written | BundleError | None, *, as_json: bool) -> int:
    screen = Screen(stderr=as_json)
    if as_json:
        sys.stdout.write(result.to_json())
    else:
        screen.answer(result)
    show_bundle(screen, bundle)
    return exit_code(result)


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
