"""The commands that look after a store: `versions`, `promote`, `rollback` and `exclude`."""

import shlex
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from incdt_core.models.description import printable
from incdt_core.store import promotion
from incdt_core.store.locks import choosing_by_hand
from incdt_core.store.versions import ModelStore
from incdt_pipelines.cli import options
from incdt_pipelines.cli.command import Output
from incdt_pipelines.console import counted, table_lines
from incdt_pipelines.reports.measures import TITLES, measure_text
from incdt_schemas.errors import InputError, listing
from incdt_schemas.records.manifest import Event, LoggedFile

Reason = Annotated[
    str, Option(metavar="TEXT", help="Your reason, which `incdt versions` will show.", show_default=False)
]
_LOG_LINES = 10


def versions(model: options.ModelFolder) -> Output:
    """List a model's versions, its excluded and quarantined files, and its log."""
    history = promotion.history(ModelStore(model))
    return Output(history, _history_lines(history))


def promote(
    model: options.ModelFolder,
    number: Annotated[int | None, Argument(metavar="N", help="The version to make current.")] = None,
    version: Annotated[int | None, Option(metavar="N", help="Another way to give N.")] = None,
    reason: Reason = "",
) -> Output:
    """Make a stored version the current one, which the other commands then use."""
    chosen = {number, version} - {None}
    if len(chosen) != 1:
        raise InputError("Name one version to promote, as in `incdt promote 7`. `incdt versions` lists them.")
    store = _opened(model)
    wanted = promotion.whole_version(store, chosen.pop() or 0).version
    store.remove_damaged_pointer()
    with choosing_by_hand(store):
        # Again, since a job may have pruned it meanwhile.
        previous, wanted = store.current_version(), store.manifest(wanted).version
        if wanted != previous:
            promotion.promote(store, wanted, reason)
    line = f"Version {wanted} is current" + (" already." if wanted == previous else ".")
    return Output({"version": wanted, "previous": previous}, [line])


def rollback(
    model: options.ModelFolder,
    version: Annotated[int | None, Option(metavar="N", help="Go back to this version.")] = None,
    exclude: Annotated[
        bool,
        Option("--exclude", help="Also exclude the files of the undone versions, so that retrain skips them."),
    ] = False,
    reason: Reason = "",
) -> Output:
    """Go back to the version that was current before."""
    store = _opened(model)
    with choosing_by_hand(store):
        event = promotion.roll_back(store, version, reason, exclude=exclude)
    lines = [f"Version {event.version} is current, in place of version {event.previous}."]
    if event.files and exclude:
        lines.append(f"Excluded {_paths(event)}.")
    elif event.files:
        lines.append(f"The next retrain will learn {_paths(event)} again.")
        lines.append(f"To prevent that, run `incdt exclude --version {event.previous} --model {shlex.quote(model)}`.")
    paths = [file.path for file in event.files]
    result = {"version": event.version, "previous": event.previous, "unlearnt_files": paths, "excluded": exclude}
    return Output(result, lines)


def exclude(
    model: options.ModelFolder,
    inputs: Annotated[list[str] | None, Argument(metavar="INPUT", help="Files, folders or globs.")] = None,
    version: Annotated[
        int | None,
        Option(metavar="N", help="Exclude the files that caused this version to be held back or rolled back."),
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Stop excluding the files.")] = False,
    reason: Reason = "",
) -> Output:
    """Mark files as bad, so that retrain, train and stream skip them."""
    if bool(inputs) == (version is not None):
        raise InputError("Name either the files to exclude, or a version with --version.")
    store = _opened(model)
    with store.writing():
        chosen = _named_files(inputs) if inputs else promotion.blamed_files(store, store.manifest(version))
        if not chosen:
            raise InputError(
                f"The current version has learnt every file of version {version}. "
                "Run `incdt rollback --exclude`, or name the files."
            )
        ledger = store.manifest().training.ledger if store.current_version() else ()
        event = promotion.set_excluded(store, chosen, reason, excluded=not undo)
    learnt = {entry.checksum for entry in ledger}
    lines = [f"{'Stopped excluding' if undo else 'Excluded'} {_paths(event)}."]
    if not undo and (in_model := [file.path for file in chosen if file.checksum in learnt]):
        lines.append(f"The current version has learnt {listing(in_model, 3)}. `incdt retrain --full` unlearns that.")
    return Output({"included" if undo else "excluded": [file.path for file in chosen]}, lines)


def _opened(folder: str) -> ModelStore:
    store = ModelStore(folder)
    if not store.versions():
        # Says that there is no model, before a lock makes the folder.
        store.manifest()
    return store


def _named_files(inputs: list[str]) -> tuple[LoggedFile, ...]:
    from incdt_schemas.sources.inputs import find_inputs
    from incdt_schemas.sources.registry import part_id

    return tuple(LoggedFile(checksum=part_id(file), path=file.path) for file in find_inputs(inputs).files)


def _paths(event: Event) -> str:
    return listing((file.path for file in event.files), 3)


def _history_lines(history: dict[str, Any]) -> Iterator[str]:
    rows = [
        (str(entry["version"]), entry["state"])
        + ((_time(entry["created"]), f"{entry['rows']:,}", f"{entry['files']:,}") if "rows" in entry else ("", "", ""))
        for entry in history["versions"]
    ]
    lines = table_lines([("version", "state", "created (UTC)", "rows", "files"), *rows], indent="")
    measures = ["measures", *(_measures_text(entry.get("measures", {})) for entry in history["versions"])]
    yield from (f"{line}  {text}".rstrip() for line, text in zip(lines, measures, strict=True))
    if history["excluded"]:
        yield "Excluded files"
        yield from (f"  {printable(file['path'])}" for file in history["excluded"])
    if history["quarantined"]:
        yield "Files in quarantine"
        yield from (f"  {printable(file['path'])} ({file['fault']})" for file in history["quarantined"])
    if log := history["log"]:
        yield "Log" if len(log) <= _LOG_LINES else f"Log (the last {_LOG_LINES} of {len(log):,}; --json has all)"
    for event in log[-_LOG_LINES:]:
        subject = counted(len(event["files"]), "file") if event["version"] is None else f"version {event['version']}"
        line = f"  {_time(event['time'])}  {event['action']:10}  {subject}"
        yield f"{line}: {printable(event['reason'])}" if event["reason"] else line


def _measures_text(measures: dict[str, Any]) -> str:
    named = {TITLES.get(key, key): value for key, value in measures.items() if key not in ("source", "rows")}
    text = ", ".join(f"{name} {measure_text(value)}" for name, value in named.items())
    return text and f"{text} ({measures['source']}, {counted(measures['rows'], 'row')})"


def _time(iso: str) -> str:
    return iso[:16].replace("T", " ")
