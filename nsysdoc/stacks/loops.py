"""What kind of loop a line of Python stands in. Only its source tells a heartbeat from a poll or from work."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence

from nsysdoc.model.stacks import Loop

MAX_LINES = 300  # of one loop; a longer one is not read
_OPENS = re.compile(r"\s*(?:async )?(while|for|def|class)\b")
_LOGS = re.compile(r"print|log\w*|debug|info|warn\w*|error|write|flush")
_RESTS = re.compile(r"sleep|wait|sched_yield")
_TOLD_TO_STOP = re.compile(r"(?i)stop|shut|exit|quit|cancel|closed|running|alive|terminat|finish")
_SAYS_IT_WAITS = re.compile(r"(?i)wait|retry|still|poll|not ready|\byet\b")
_CLOCKS = re.compile(r"time|monotonic|perf_counter|process_time|now")


def loop_at(lines: Sequence[str], number: int) -> tuple[Loop | None, int]:
    """The innermost loop around a line, within its function, and the line on which that begins."""
    if (start := _start(lines, number - 1)) is None:
        return None, 0
    if not lines[start].lstrip().startswith("while"):
        return Loop.BOUNDED, start + 1
    rest = lines[start + 1 : start + MAX_LINES]
    outdented = (n for n, text in enumerate(rest) if _is_code(text) and _indent(text) <= _indent(lines[start]))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the user's escape sequences
            loop = ast.parse(textwrap.dedent("\n".join([lines[start], *rest[: next(outdented, None)]]))).body[0]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None, 0
    return (_kind(loop), start + 1) if isinstance(loop, ast.While) else (None, 0)


def _is_code(text: str) -> bool:
    return text.strip()[:1] not in ("", "#", ")", "]", "}")


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _start(lines: Sequence[str], index: int) -> int | None:
    if not 0 <= index < len(lines):
        return None
    within = _indent(lines[index]) + 1
    for above in range(index, max(index - MAX_LINES, -1), -1):
        if _is_code(lines[above]) and _indent(lines[above]) < within:
            within = _indent(lines[above])
            if opens := _OPENS.match(lines[above]):
                return above if opens[1] in ("while", "for") else None
    return None


def _kind(loop: ast.While) -> Loop:
    body = [node for statement in loop.body for node in ast.walk(statement)]
    endless = isinstance(loop.test, ast.Constant)
    exits = [node.test for node in body if isinstance(node, ast.If) and any(map(_leaves, ast.walk(node)))]
    if _counts(loop.test) or (endless and exits and all(map(_counts, exits))):
        return Loop.BOUNDED
    calls = [node.value for node in body if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
    logs = [call for call in calls if _LOGS.fullmatch(_called(call))]
    only_rests = all(_RESTS.fullmatch(_called(call)) for call in calls if call not in logs)
    fetches = any(isinstance(node, ast.Assign | ast.AugAssign) and any(_calls(node)) for node in body)
    if not any(map(_leaves, body)) and (endless or _TOLD_TO_STOP.search(ast.unparse(loop.test))):
        return Loop.HEARTBEAT if only_rests and not fetches else Loop.PERIODIC
    # A poll may hand its answer to a check of its own; but one that reports anything new is at work.
    asks = only_rests or any(isinstance(node, ast.Try) for node in loop.body)
    rests = not fetches or any(_RESTS.fullmatch(_called(call)) for call in calls)
    return Loop.POLL if asks and rests and all(map(_says_nothing_new, logs)) else Loop.PERIODIC


def _leaves(node: ast.AST) -> bool:
    return isinstance(node, ast.Break | ast.Return)


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    return (inner for inner in ast.walk(node) if isinstance(inner, ast.Call))


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _counts(test: ast.expr) -> bool:
    """Whether a clock or a counter decides."""
    orderings = (op for node in ast.walk(test) if isinstance(node, ast.Compare) for op in node.ops)
    called = [_called(call) for call in _calls(test)]
    return any(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in orderings) and (
        not called or any(map(_CLOCKS.fullmatch, called))
    )


def _says_nothing_new(log: ast.Call) -> bool:
    return all(isinstance(word, ast.Constant) for word in log.args) or bool(_SAYS_IT_WAITS.search(ast.unparse(log)))
