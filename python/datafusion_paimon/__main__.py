"""The `paimon-cli` command, which runs the shell that the extension module holds."""

import signal
import sys

from ._native import run_shell


def main() -> int:
    # The shell handles Ctrl-C. Python's handler would also raise KeyboardInterrupt once it has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_shell(["paimon-cli", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
