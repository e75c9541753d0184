"""The entry point, and the one place where errors become messages."""

import atexit
import gc
import os
import sys

from nsysdoc.errors import NsysdocError


def _run(arguments: list[str]) -> int:
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    from nsysdoc.host.inherited import take_over_process

    take_over_process()
    if os.path.basename(os.environ.pop("_NSYSDOC_CALLED_AS", sys.argv[0])) == "nsys":  # the single file says so
        from nsysdoc.cli import link

        link.main(arguments)
    if arguments[:1] == ["profile"] and arguments[1:2] not in ([], ["-h"], ["--help"]):
        from nsysdoc.cli import profile

        profile.main(arguments[1:])
    atexit.register(gc.freeze)  # there is no point in collecting garbage at the end
    from nsysdoc.cli.app import app

    app(arguments, prog_name="nsysdoc")
    return 0


def main() -> None:
    if sys.platform != "linux":
        sys.exit("nsysdoc runs on Linux only")
    try:
        sys.exit(_run(sys.argv[1:]))
    except NsysdocError as error:
        from nsysdoc.render.text import plain

        print(f"nsysdoc: {plain(str(error))}", *([plain(error.hint)] if error.hint else []), sep="\n", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(2)
    except KeyboardInterrupt:  # only before a run has begun or after it is over; runs note signals themselves
        sys.exit(130)


if __name__ == "__main__":
    main()
