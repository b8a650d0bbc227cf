"""The `geomrecon` command. A subcommand's module, and so torch, loads only when it runs."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from geomrecon.cli.arguments import build_parser
from geomrecon.cli.messages import describe, report

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not discard a finished report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: report("warning", str(message))
            return int(import_module(f"geomrecon.cli.{arguments.command}").run(arguments))
    except (ImportError, MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        advice = " Run `geomrecon doctor`." if isinstance(error, ImportError) else ""
        report("error", describe(error) + advice)
        return 1
    except KeyboardInterrupt:
        return 130
