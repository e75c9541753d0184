"""A job is a tree of processes with none, one or many nsys sessions in it."""

from dataclasses import dataclass

from msgspec.structs import replace

from nsysdoc.model.process import Role, Sample, Session

NO_SESSION = 0


@dataclass(frozen=True)
class Views:
    """A job at one moment. Each of its views is a sample of one part, so the same reasoning serves for all."""

    sample: Sample

    def sessions(self) -> dict[int, Sample]:
        """A view of each session that still has a process."""
        views = {session.id: self._view(session) for session in self.sample.sessions}
        return {number: view for number, view in views.items() if view.processes}

    def session(self, number: int) -> Sample:
        """That session's view; or the whole job, for a fault that is not of one session."""
        return self.sessions().get(number, self.sample)

    def program(self) -> Sample:
        """The user's own processes, of all sessions and of none."""
        return replace(self.sample, processes=tuple(self.sample.having(Role.APP)), lock=None)

    def _view(self, session: Session) -> Sample:
        sample = self.sample
        own = tuple(process for process in sample.processes if process.session == session.id)
        involved = sample.lock and (sample.lock.waiter or sample.lock.holder) in {process.pid for process in own}
        return replace(
            sample,
            phase=session.phase,
            collecting=session.collecting,
            steps=session.steps,
            processes=own,
            sessions=(session,),
            lock=sample.lock if involved else None,
        )
