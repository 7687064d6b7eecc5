"""The entry point, where errors become one line and an exit status."""

from __future__ import annotations

import gc
import signal
import sys
import warnings

from threadbench._cli import streams, wrapping
from threadbench._errors import InputError


def _run() -> int:
    # Loading the parser would add a tenth of a second to the user's program.
    match sys.argv[1:]:
        case ["doctor", "--", *argv] if argv:
            return wrapping.watch(argv, as_json=False)
        case ["exec", "--", *argv] if argv:
            wrapping.execute(argv, None)
        case ["exec", "--profile", profile, "--", *argv] if argv:
            wrapping.execute(argv, profile)
        case ["exec", "--threads", threads, "--", *argv] if argv:
            wrapping.execute(argv, None, threads)
    gc.disable()  # what loads now stays to the end, so collecting it would be wasted time
    from threadbench._cli import app
    from threadbench._secrets import masked

    masked(sys.argv[1:])  # registers the arguments' secrets, so that every message masks them

    gc.freeze()
    gc.enable()
    return app.dispatch()


def main() -> None:
    # A scheduler's SIGTERM ends a run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    streams.set_up()
    warnings.formatwarning = lambda message, *_, **__: f"threadbench: {message}\n"
    try:
        status = _run()
        sys.stdout.flush()
    except InputError as error:
        from threadbench._secrets import hidden

        print(f"threadbench: {' '.join(hidden(str(error)).splitlines())}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as with `| head`
        streams.abandon_output()
        status = 0
    except OSError as error:  # such as a full disk
        streams.abandon_output()
        place = f": {error.filename}" if error.filename else ""
        print(f"threadbench: {error.strerror or error}{place}", file=sys.stderr)
        status = 2
    sys.exit(status)
