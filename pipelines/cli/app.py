"""The `incdt` command: its subcommands, and the exit status of each way that they end."""

import gc
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Iterable
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from incdt_core.learners.foreign_names import advice_for
from incdt_pipelines.cli.command import BEAM_FLAGS, as_command
from incdt_pipelines.console import say
from incdt_schemas.errors import InputError, JobError

FAILED = 1
BAD_INPUT = 2
# The module of each command, in the order of the help.
_MODULES = {
    "train": "train",
    "retrain": "retrain",
    "backtest": "retrain",
    "stream": "stream",
    "predict": "scoring",
    "evaluate": "scoring",
    "prequential": "research",
    "describe": "descriptions",
    "report": "descriptions",
    "export": "exports",
    "mlflow": "exports",
    "versions": "versions",
    "promote": "versions",
    "rollback": "versions",
    "exclude": "versions",
    "compare": "research",
    "experiment": "research",
    "generate": "research",
    "compile": "train",
}


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """An option that is another library's parameter leads to ours."""
        own = {name for parameter in self.params for name in parameter.opts}
        for option in (word.partition("=")[0] for word in args if word.startswith("--") and "--label" in own):
            if option not in own and (advice := advice_for(option[2:].replace("-", "_"))):
                raise InputError(f"There is no option {option}. {advice} Pass a setting with --set.")
        return super().parse_args(ctx, args)


def app_of(names: Iterable[str] = _MODULES) -> typer.Typer:
    """With these commands."""
    app = typer.Typer(
        name="incdt",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)
    for name in names:
        command = pkgutil.resolve_name(f"incdt_pipelines.cli.{_MODULES[name]}:{name}")
        # Given as the short help, a summary is wrapped in the list of commands, where it would otherwise be cut.
        app.command(cls=_Command, short_help=command.__doc__)(as_command(command))
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from incdt_core.store.versions import software_version

        print(f"incdt {software_version()}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print incdt's version.")] = False,
) -> None:
    """Train decision trees on tables and streams too large for memory. To use a cluster, add `--` and Beam's flags."""


def run(arguments: list[str]) -> int:
    """Runs one command and returns its exit status."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    BEAM_FLAGS.set(arguments[cut + 1 :])
    # Setting up all commands would slow each of them.
    app = app_of(_MODULES.keys() & arguments[:1] or _MODULES)
    try:
        app(args=arguments[:cut], prog_name="incdt")
    except SystemExit as ending:
        return int(ending.code or 0)
    except InputError as error:
        say(f"Error: {error}")
        return BAD_INPUT
    except (JobError, OSError, MemoryError) as error:
        say(f"Failed: {str(error) or type(error).__name__}")
        return FAILED
    return 0


def _stop(*_: object) -> NoReturn:
    # Every write is atomic, so there is nothing to wait for, least of all the threads of a running stage.
    os.write(2, b"\x1b[?25h\n" if os.isatty(2) else b"")
    os.write(2, b"Interrupted. No stored version was harmed, and a training run resumes when run again.\n")
    os._exit(FAILED)


class _OnScreen(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def main() -> None:
    # Before Beam is imported, which would give the root logger a handler of its own.
    level = logging.getLevelNamesMapping().get(os.environ.get("INCDT_LOG", "").upper())
    logging.basicConfig(level=level or logging.CRITICAL, handlers=None if level else [logging.NullHandler()])
    logging.captureWarnings(True)
    notices = logging.getLogger("incdt.compiling")
    notices.handlers, notices.propagate = [_OnScreen()], False
    notices.setLevel(logging.INFO)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    signal.signal(signal.SIGINT, _stop)
    for output in (sys.stdout, sys.stderr):
        output.reconfigure(errors="replace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    # Spares the exit a search for cycles among all that Beam and numba have loaded.
    gc.freeze()
    sys.exit(status)
