"""What the stack of a failure says: the user's line, the library, and nsys's part in it."""

import itertools
import re
from collections.abc import Iterable, Iterator

from nsysdoc.model.failure import Failure, NativeFrame
from nsysdoc.model.stacks import Frame, Origin

NSYS_LIBRARIES = ("libToolsInjection", "libcupti", "libLinuxKeyboardInterceptor", "libnvperf")
_RUNTIME = re.compile(r"lib(?:c|m|dl|rt|pthread|gcc_s|stdc\+\+)[.-]|ld-linux|\[vdso")
_INTERPRETER = re.compile(r"(?:lib)?python\d|libffi")
_RAISES = re.compile(r"_*(?:GI_)?_*(?:g?raise|gsignal|abort|pthread_kill\w*)")


def place_of(failure: Failure) -> Frame | None:
    """The innermost frame of the user's own, or else of a package."""
    frames = (frame for origin in Origin for frame in failure.frames if frame.origin is origin)
    return next(frames, None)


def _is_nsys(frame: NativeFrame) -> bool:
    return frame.library.startswith(NSYS_LIBRARIES)


def _is_plumbing(frame: NativeFrame) -> bool:
    unnamed = not (frame.function or frame.library)
    return unnamed or bool(_is_nsys(frame) or _RUNTIME.match(frame.library) or _RAISES.fullmatch(frame.function))


def native_place(failure: Failure) -> NativeFrame | None:
    """The innermost frame that is neither nsys's nor the C runtime's."""
    telling = itertools.filterfalse(_is_plumbing, failure.native)
    return next(itertools.chain(telling, filter(_is_nsys, failure.native), failure.native), None)


def library_of(failure: Failure) -> str:
    return place.library if (place := native_place(failure)) else ""


def part_of_nsys(failure: Failure) -> str:
    """Empty without libraries. nsys stands at the start of every thread, which says nothing."""
    frames = list(failure.native)
    while frames and _is_plumbing(frames[-1]) and not all(map(_is_plumbing, frames)):
        frames.pop()
    inner = list(itertools.takewhile(_is_plumbing, frames))
    aborts = any(_RAISES.fullmatch(frame.function) for frame in inner[:4])
    if not any(frame.library for frame in frames):
        return ""
    if traced := [frame for frame in inner if _is_nsys(frame) and not (aborts and _RAISES.fullmatch(frame.function))]:
        call = next((f", as it traced {frame.function}" for frame in reversed(traced) if frame.function), "")
        return f"it died {'in' if _is_nsys(inner[0]) else 'beneath'} nsys's own code ({traced[0].library}){call}"
    if above := next(filter(_is_nsys, frames[len(inner) :]), None):
        return f"it died beneath nsys, in code that {above.library} had called"
    return "none of nsys's code is on that stack"


def outside_python(frames: Iterable[NativeFrame]) -> Iterator[NativeFrame]:
    """Up to the interpreter, whose frames say less than Python's own."""
    return itertools.takewhile(lambda frame: not _INTERPRETER.match(frame.library), frames)


def native_text(frame: NativeFrame) -> str:
    return (
        f"{frame.function} ({frame.library})" if frame.function and frame.library else frame.function or frame.library
    )


def stack_of(failure: Failure) -> tuple[str, ...]:
    """Innermost first. A frame that repeats stands once."""
    native = filter(None, map(native_text, failure.native))
    python = (f"{frame.function} ({frame.file}:{frame.line})" for frame in failure.frames)
    return tuple(text for text, _ in itertools.groupby((*native, *python)))
