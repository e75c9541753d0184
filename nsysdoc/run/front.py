"""Running a user's job so that neither a SIGKILL nor a fault of nsysdoc's own costs its report.

The process that the user started stays in front, and only passes on signals and the exit code. The work is done
behind it, in a session or process group of its own. If the front is killed, the work hears SIGKILL as one more
signal, and can still end the job in good order. If the work dies, the front takes over the job's keeper, and waits as
plain nsys would.
"""

import contextlib
import os
import signal
import socket
from collections.abc import Callable
from typing import NoReturn

from nsysdoc.host import keeper_main, polling
from nsysdoc.host.foreground import Foreground
from nsysdoc.host.inherited import Interrupts
from nsysdoc.host.keeper import KeeperLink

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PASSED_ON = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
OF_THE_TERMINAL = (signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH)  # for a job that keeps it


class Front(Interrupts):
    """The front, as the work sees it: the source of signals."""

    def __init__(self, channel: socket.socket, foreground: Foreground | None) -> None:
        self._channel, self.foreground = channel, foreground
        self._noted = []
        self.fd = os.dup(channel.fileno())
        self.is_gone = self.has_signalled = False

    @property
    def noted(self) -> list[int]:
        return self._noted or self._signals(socket.MSG_PEEK)

    def take(self) -> list[int]:
        numbers, self._noted = [*self._noted, *self._signals(0)], []
        self.has_signalled |= any(number in (*ENDING, signal.SIGKILL) for number in numbers)
        if signal.SIGKILL in numbers:
            self.is_gone = True
            os.dup2(os.pipe()[0], self.fd, inheritable=False)  # a closed socket would stay readable
        return numbers

    def suspend(self, number: int) -> None:
        """Have the front stop of that signal, and wait until it goes on. What comes meanwhile stays noted."""
        self.tell(f"stop {number}")
        numbers: list[int] = []
        while not {signal.SIGCONT, signal.SIGKILL} & set(numbers):
            polling.ready([self.fd], None)
            numbers += self.take()
        self._noted = numbers

    def share(self, keeper: socket.socket) -> None:
        with contextlib.suppress(OSError):
            socket.send_fds(self._channel, [b"keeper"], [keeper.fileno()], socket.MSG_NOSIGNAL)

    def tell(self, what: str) -> None:
        with contextlib.suppress(OSError):
            self._channel.send(what.encode(errors="replace")[:500], socket.MSG_NOSIGNAL)

    def settle(self, code: int) -> None:
        """The job is over. Should the work die from now on, this is the exit code."""
        self.tell(f"settled {code}")

    def _signals(self, flags: int) -> list[int]:
        try:
            return (
                [] if self.is_gone else list(self._channel.recv(256, flags | socket.MSG_DONTWAIT)) or [signal.SIGKILL]
            )
        except BlockingIOError:
            return []
        except OSError:
            return [signal.SIGKILL]


def run_behind(
    work: Callable[[Front], int],
    plainly: Callable[[], int],
    say: Callable[[str], None],
    *,
    keeps_terminal: bool = False,
) -> int:
    """The exit code, negative for a signal. `plainly` runs the job if the work fails before it has started it."""
    foreground = Foreground.of_our_terminal() if keeps_terminal else None
    with Interrupts((*ENDING, *PASSED_ON, *((signal.SIGTSTP, signal.SIGWINCH) if foreground else ()))) as interrupts:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        worker = 0
        with contextlib.suppress(OSError):
            if not (worker := os.fork()):
                ours.close()
                _work_behind(work, Front(theirs, foreground))
        theirs.close()
        heard, keeper = _listen(ours, interrupts)
        if worker:
            os.waitpid(worker, 0)
        group = int(heard.get("group", 0))
        if foreground:
            foreground.take_back(group)
        if "done" in heard:
            return int(heard["done"])
        say(f"its own watching has failed ({heard.get('failed', 'it was killed')}); the job is not affected")
        if "settled" in heard:
            return int(heard["settled"])
        if keeper:
            return _wait_plainly(keeper, interrupts, foreground, group)
    return plainly()


def _work_behind(work: Callable[[Front], int], front: Front) -> NoReturn:
    try:
        if front.foreground:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # it writes to the terminal from the background
        else:
            os.setsid()
        for number in (*ENDING, *PASSED_ON):  # what a scheduler sends to every process comes through the front too
            signal.signal(number, lambda *_: None)
        front.tell(f"done {work(front)}")
    except Exception as error:
        front.tell(f"failed {type(error).__name__}: {error}")
    finally:
        os._exit(0)


def _listen(channel: socket.socket, interrupts: Interrupts) -> tuple[dict[str, str], KeeperLink | None]:
    """Until the work has ended. Returns what it said since it last started a job, and that job's keeper."""
    heard: dict[str, str] = {}
    keeper = None
    while True:
        ready = polling.ready([channel.fileno(), interrupts.fd], None)
        if numbers := interrupts.take():
            with contextlib.suppress(OSError):
                channel.send(bytes(numbers), socket.MSG_NOSIGNAL)
        if channel.fileno() in ready:
            try:
                message, descriptors, *_ = socket.recv_fds(channel, 512, 1)
            except ConnectionResetError:  # it left a signal unread; its last words are still to come
                continue
            if not message:
                return heard, keeper
            if descriptors:
                heard, keeper = {}, KeeperLink(socket.socket(fileno=descriptors[0]))
            word, _, rest = message.decode(errors="replace").partition(" ")
            heard[word] = rest
            if word == "stop":
                _stop_our_group(int(rest))
                interrupts.note(signal.SIGCONT)


def _stop_our_group(number: int) -> None:
    handler = signal.signal(number, signal.SIG_DFL)
    os.killpg(0, number)
    signal.signal(number, handler)


def _wait_plainly(keeper: KeeperLink, interrupts: Interrupts, foreground: Foreground | None, group: int) -> int:
    keeper.signal(keeper_main.REPEAT)
    if foreground:
        foreground.lend(group)
    while (code := keeper.wait(3600, wake=interrupts.fd)) is None:
        for number in interrupts.take():
            keeper.signal(number)
        if foreground and keeper.stopped_by == signal.SIGTSTP:
            keeper.stopped_by = 0
            _stop_our_group(signal.SIGTSTP)
            foreground.lend(group)
            os.killpg(group, signal.SIGCONT)
    if foreground:
        foreground.take_back(group)
    return code
