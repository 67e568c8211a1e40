"""What every command does alike: it takes `--json`, reaches remote files, and prints what its function returns."""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from incdt_pipelines.cli import setting_options
from incdt_pipelines.cli.start_up import importing
from incdt_pipelines.console import say
from incdt_schemas.storage import files

if TYPE_CHECKING:
    from incdt_pipelines.jobs.runner import Runner

HELD_BACK = 3
# What follows `--` on the command line.
BEAM_FLAGS: ContextVar[list[str]] = ContextVar("beam_flags")
_AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


class Output(NamedTuple):
    # What `--json` prints.
    facts: dict[str, Any]
    # Bytes go out as they are, whatever the locale.
    text: Iterable[str] | bytes
    is_held_back: bool = False
    # By path. They are written after the printing, so that a full disk does not cost the result.
    side_files: Mapping[str, str] = {}


def as_command(function: Callable[..., Output]) -> Callable[..., None]:
    """Typer has no groups of options, so this shows it those of the settings in place of the parameter `settings`."""
    own = inspect.signature(function).parameters
    keys = own["settings"].annotation.__metadata__[0] if "settings" in own else ()

    @functools.wraps(function)
    def command(as_json: bool, **arguments: Any) -> None:
        paths = filter(None, map(arguments.get, ("model", "output", "config")))
        if BEAM_FLAGS.get() or any(map(files.is_remote, paths)):
            # Beam's flags say how to reach remote files, even for a command that runs no pipeline.
            runner_for(None)
        if keys:
            arguments["settings"] = setting_options.asked({key: arguments.pop(key) for key in keys})
        _show(function(**arguments), as_json)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (map(setting_options.parameter, keys) if name == "settings" else [own[name]])
    ]
    parameters.append(inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_AsJson))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _show(output: Output, as_json: bool) -> None:
    text = [json.dumps(output.facts, allow_nan=False)] if as_json else output.text
    if not isinstance(text, bytes):
        sys.stdout.writelines(f"{line}\n" for line in text)
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(text)
    else:
        sys.stdout.write(text.decode())
    for path, content in output.side_files.items():
        files.write(path, content.encode())
        say(f"Wrote {path}")
    if output.is_held_back:
        raise typer.Exit(HELD_BACK)


def runner_for(shards: int | None, *workers_paths: str | None) -> "Runner":
    """Call it before any input is touched, since Beam's flags say how to reach remote ones."""
    # Imported here so that --help does not load Beam.
    with importing():
        from incdt_pipelines.jobs.runner import Runner

    runner = Runner(BEAM_FLAGS.get(), shards)
    runner.require_reachable(*filter(None, workers_paths))
    return runner
