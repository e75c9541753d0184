"""The entry point."""

import sys


def main() -> None:
    if sys.platform != "linux":
        sys.exit("nsysdoc runs on Linux only")
    try:
        from nsysdoc.cli.app import run

        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:  # only before a run has begun or after it is over; runs note signals themselves
        sys.exit(130)


if __name__ == "__main__":
    main()
