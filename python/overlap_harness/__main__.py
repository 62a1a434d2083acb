"""The `overlap` command of the wheel."""

import os
import signal
import sys

from overlap_harness.program import program_path


def main() -> None:
    """Becomes the program, so that a launcher's signals and exit status are its own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = str(program_path())
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
