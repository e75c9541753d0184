"""Watching the command that sends a server its requests, to tell one that waits for an answer from one that works."""

import time

from nsysdoc.host import proc, traffic
from nsysdoc.model.terms import Phase
from nsysdoc.observe.tree import Tree

_INTERVAL = 0.5
_IDLE_SHARE = 0.1  # of one core


class Client:
    def __init__(self, keeper: int) -> None:
        self._tree = Tree([], keeper=keeper)
        self._looked_at = self._changed_at = time.monotonic()
        self._cpu = 0.0
        self._received: dict[str, int] = {}

    @property
    def idle_for(self) -> float:
        """Seconds in which it has neither computed, nor received anything, nor opened a connection."""
        return self._looked_at - self._changed_at

    @property
    def unanswered(self) -> float:
        return round(self.idle_for, 1) if self._received else 0.0

    def look(self) -> None:
        if (now := time.monotonic()) - self._looked_at < _INTERVAL:
            return
        processes = self._tree.processes(Phase.APP_RUN)
        sockets, counts = proc.tcp_sockets(next(iter(processes), 0)), traffic.tcp_traffic()
        held = (name for pid in processes for name in proc.open_files(pid).values())
        connected = (name for name in held if name in sockets and not sockets[name].listening)
        received = {name: counts[name].received if name in counts else 0 for name in connected}
        cpu = sum(process.cpu for process in processes.values())
        if received != self._received or cpu - self._cpu > _IDLE_SHARE * (now - self._looked_at):
            self._changed_at = now
        self._looked_at, self._cpu, self._received = now, cpu, received
