"""Errors that only tell of another process's failure."""

import re

from nsysdoc.model.failure import Failure

_LOST_PEER = re.compile(
    r"Connection (?:closed|reset) by (?:remote )?peer|ConnectionResetError|Broken ?[Pp]ipe|^EOFError|Failed to recv"
    r"|remote process exited|ncclRemoteError|communicator was aborted|Socket closed"
)
TIMED_OUT = re.compile(r"Watchdog caught collective|Timed out waiting \d+ms for (?:send|recv)")
_PASSED_ON = re.compile(
    r"^(?:ChildFailedError|Process(?:Raised|Exited)Exception|SignalException|KeyboardInterrupt|CalledProcessError"
    r"|RayTaskError|WorkerCrashedError|ActorDiedError|RayActorError|BrokenProcessPool|EngineDeadError|CancelledError"
    r"|SystemExit|Empty$)|DataLoader worker|Engine core initialization failed|WorkerProc .*failed|Executor failed"
    r"|Rendezvous\w+Error|Worker failed with error|^RuntimeError: cancelled"
)
_SENT_BY_A_LAUNCHER = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")


def is_echo(error: str) -> bool:
    return bool(_LOST_PEER.search(error) or TIMED_OUT.search(error) or _PASSED_ON.search(error))


def follows_another(failure: Failure) -> bool:
    return is_echo(failure.error) or (failure.signal in _SENT_BY_A_LAUNCHER and not failure.error)


def what_followed(failure: Failure) -> str:
    """Empty for a launcher that only passes a failure on."""
    if _LOST_PEER.search(failure.error):
        return "then lost its connection"
    if TIMED_OUT.search(failure.error):
        return "then timed out in a collective"
    return f"was then ended with {failure.signal}" if failure.signal in _SENT_BY_A_LAUNCHER else ""
