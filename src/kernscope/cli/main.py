"""The `kernscope` command. Exceptions become a line and an exit status here, and nowhere else."""

import gc
import io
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
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # an ASCII locale has no µ
                stream.reconfigure(errors="replace")
        if arguments.command == "benchmark" and not arguments.trace_dir:
            from kernscope.cli import benchmark_command

            return benchmark_command.run(arguments)
        if arguments.command in ("report", "benchmark", "diff"):
            # Nothing here multiplies matrices, and starting a thread for each core takes long.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            from kernscope.cli import trace_commands

            gc.freeze()  # or workers would copy, and the exit would search, all that was imported
            return trace_commands.run(arguments)
        if arguments.command in ("trace", "instrument"):
            from kernscope.cli import program_commands

            return program_commands.run(arguments)
        if arguments.command == "extract":
            from kernscope.cli import extract_command

            return extract_command.run(arguments)
        if arguments.command == "mcp":
            from kernscope.cli import mcp_command

            return mcp_command.run(arguments)
        if arguments.command in ("profile", "list", "info"):
            from kernscope.cli import profile_commands

            return profile_commands.run(arguments)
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
