"""A job that waits for the lock of a build or a cache."""

from nsysdoc.faults.core.evidence import Evidence, Sign
from nsysdoc.faults.core.family import Family
from nsysdoc.model.stacks import Channel, ChannelKind
from nsysdoc.nsys.line import join
from nsysdoc.stuck import wording

family = Family(60, needs_nsys=False)


def _lock(seen: Evidence) -> tuple[str, Channel] | None:
    waits = ((wording.who(one), one.channel) for one in seen.places if one.channel)
    return next(((who, channel) for who, channel in waits if channel.kind is ChannelKind.FILE_LOCK), None)


@family.cause_of_hang(
    "lock-file-held",
    seen_as="A thread waits for the lock on a file, and a process holds it.",
    title="{who} waits for the lock on {path}, which {holder} holds",
    advice="If {holder} is building or downloading, wait for it. If it is stuck, `nsysdoc attach {pid}` says where. "
    "Do not delete a lock file that is held.",
)
def held(seen: Evidence) -> Sign | None:
    if not (lock := _lock(seen)) or not lock[1].holder:
        return None
    who, channel = lock
    values = {"who": who, "path": channel.address, "holder": channel.holder, "pid": channel.holder.split()[-1]}
    return Sign(
        [f"{channel.holder} is {'part of' if channel.peers else 'outside'} the job"], values, mechanism_seen=True
    )


@family.cause_of_hang(
    "lock-file-left",
    seen_as="A thread waits for a lock file, as of a torch extension or a cache, that no visible process holds.",
    title="{who} waits for the lock file {path}, which no process here holds",
    advice="A build or download that was killed leaves such a file. Unless another machine or container is at work in "
    "that folder, delete it: {command}",
)
def left(seen: Evidence) -> Sign | None:
    if not (lock := _lock(seen)) or lock[1].holder:
        return None
    who, channel = lock
    age = [f"it was last changed {channel.unheld_for / 60:.0f} minutes ago"] * bool(channel.unheld_for)
    return Sign(age, {"who": who, "path": channel.address, "command": join(["rm", "--", channel.address])})
