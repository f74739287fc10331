"""The `tft-compat` command. It imports TensorFlow only once the arguments are good."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator, Sequence

from tft_compat.cli import arguments
from tft_compat.comparison.findings import escaped

FAILED = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    args = arguments.parse(argv)
    if args.command == "run":
        from tft_compat import alias

        alias.run_script(args.script, args.arguments)
        return 0
    try:
        with contextlib.nullcontext() if args.verbose else _muted_stderr():
            from tft_compat.cli import commands

            status, lines = commands.run(args)
        encoding = sys.stdout.encoding or "utf-8"
        text = "\n".join(map(escaped, lines))
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        # The reader has seen enough. Python would try again to flush on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return status
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        # Python's own status for an exception is 1, which here means "different".
        if args.verbose:
            traceback.print_exc()
        message = " ".join(str(getattr(error, "message", error)).split()) or type(error).__name__
        print(f"tft-compat: error: {escaped(message)}", file=sys.stderr)
        return FAILED
    return status


@contextlib.contextmanager
def _muted_stderr() -> Iterator[None]:
    """TensorFlow writes its start-up messages to the descriptor, before any setting applies."""
    saved = os.dup(2)
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)
