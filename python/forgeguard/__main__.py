"""The `forgeguard` command, which is the same code as the stand-alone binary."""

import signal
import sys

from forgeguard import _native


def main() -> None:
    """Runs the command with this process's arguments, and exits with its status."""
    # Python's own handler would wait for Python code to run.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["forgeguard", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
