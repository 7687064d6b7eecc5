"""The entry point, where errors become one line and an exit status."""

from __future__ import annotations

import codecs
import os
import signal
import sys

from threadbench._cli import wrapping
from threadbench._errors import InputError

_IN_ASCII = {"×": "x", "→": ">", "µ": "u", "·": ".", "─": "-", "│": "|"} | dict.fromkeys(
    "┌┐└┘┤┬", "+"
)


def _plainly(error: UnicodeError) -> tuple[str, int]:
    """For a terminal that lacks a character. The usual "?" would make a speedup look unsure."""
    assert isinstance(error, UnicodeEncodeError)
    return _IN_ASCII.get(error.object[error.start], "?"), error.start + 1


def _run() -> int:
    # Loading the parser would add a tenth of a second to the user's program.
    match sys.argv[1:]:
        case ["doctor", "--", *argv] if argv:
            return wrapping.watch(argv, as_json=False)
        case ["exec", "--", *argv] if argv:
            wrapping.execute(argv, None)
        case ["exec", "--profile", profile, "--", *argv] if argv:
            wrapping.execute(argv, profile)
    from threadbench._cli import app

    return app.dispatch()


def main() -> None:
    # A scheduler's SIGTERM ends a run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    codecs.register_error("threadbench", _plainly)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="threadbench")  # type: ignore[union-attr]
    try:
        status = _run()
        sys.stdout.flush()
    except InputError as error:
        print(f"threadbench: {' '.join(str(error).splitlines())}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status)
