"""The `kernscope` command. Exceptions become a line and an exit status here, and nowhere else."""

import os
import sys
import traceback

from kernscope.cli.parser import parse
from kernscope.model.errors import KernscopeError

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: list[str] | None = None) -> int:
    verbose = False
    try:
        arguments, parser = parse(argv)
        verbose = arguments.verbose
        if arguments.gpu_info:
            arguments.command = "doctor"
        if arguments.command is None:
            parser.print_help()
            return 0
        from kernscope.cli import commands

        return commands.run(arguments)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except Exception as error:
        if verbose:
            traceback.print_exc()
        if isinstance(error, KernscopeError):
            print(f"kernscope: error: {error}", file=sys.stderr)
            return error.exit_status
        if isinstance(error, OSError):
            print(f"kernscope: error: {error}", file=sys.stderr)
            return 3
        print(
            f"kernscope: internal error: {error!r}; run again with -v for the traceback",
            file=sys.stderr,
        )
        return 1
