"""The public surface as the code has it and as its page lists it, each as `{row: {column: names}}` by section."""

import importlib
import inspect
import pkgutil
import re
import tomllib
import typing

import typer

from incdt_core.exports.dialects import DIALECTS
from incdt_core.learners.registry import LEARNERS, learner_type
from incdt_core.research.generators import GENERATORS
from incdt_pipelines.cli import app, scoring
from incdt_pipelines.cli.exports import Format
from incdt_pipelines.cli.stream import GateMode
from incdt_pipelines.experiments import EXPERIMENTS
from incdt_schemas.records.settings import ReadSettings, TrainSettings
from support.shared_data import REPOSITORY

PAGE = REPOSITORY / "docs/public-surface.md"
PACKAGES = ["incdt_core", "incdt_transforms", "incdt_schemas", "incdt_pipelines"]
# Other modules of ours use these, so they have no underscore.
_PRIVATE_MEMBERS = {
    "Model": {
        *("__init__", "output_names", "used_columns", "used_values", "from_arrays", "to_arrays", "reweighted"),
        *("regression_loss", "predictions", "scores", "usual", "score_one", "score_row", "prediction_of"),
        *("score_values", "stops", "has_fixed_scores", "class_rows", "leaf_rows", "size", "tests_by_column"),
        *("information_gained", "information_by_input", "used_inputs", "importances", "outline", "html", "noun"),
        *("speaking_of", "errors", "exposure_place", "exposures", "intervals", "with_interval"),
        *("score_conformed", "warn_of_unseen"),
        *("conformed", "graph_columns", "unseen", "warns_of_unseen", "choose", "cut_off", "leaves", "with_cut_off"),
    }
}


def listed(section):
    """The code spans of the section's table. A row is named by its first cell."""
    text = PAGE.read_text().partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", text, re.M))
    return {
        name.strip("`"): {title: re.findall(r"`([^`]+)`", cell) for title, cell in zip(header[1:], cells, strict=True)}
        for name, *cells in rows
    }


def python_names():
    packages = {name: importlib.import_module(name) for name in PACKAGES}
    exported = {
        package: {name: getattr(module, name) for name in getattr(module, "__all__", ())}
        for package, module in packages.items()
    }
    rows = {package: [_spelt(*pair) for pair in values.items()] for package, values in exported.items()}
    for values in exported.values():
        rows |= {name: _members(value) for name, value in values.items() if inspect.isclass(value)}
    return {name: {"Holds": names} for name, names in rows.items() if names}


def _members(owner):
    """Not those that Beam or scikit-learn define, and call."""
    foreign = {name for base in owner.__mro__ if not base.__module__.startswith("incdt") for name in vars(base)}
    hidden = foreign | _PRIVATE_MEMBERS.get(owner.__name__, set())
    own = [name for name in dir(owner) if name not in hidden and not re.fullmatch(r"_.*|set_\w+_request", name)]
    return [_spelt(name, getattr(owner, name)) for name in own]


def _spelt(name, value):
    function = value.__init__ if inspect.isclass(value) else getattr(value, "__func__", value)
    if not inspect.isfunction(function) or "__init__" in _PRIVATE_MEMBERS.get(name, ()):
        return name
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(bare)}"


def commands():
    root = typer.main.get_command(app.app_of())
    return {
        name: {
            title: [_usage(each) for each in command.params if each.required == is_required]
            for title, is_required in (("Required", True), ("Optional", False))
        }
        for name, command in {"incdt": root, **root.commands}.items()
    }


def _usage(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar + "..." * (parameter.nargs == -1)
    return "/".join(parameter.opts) + "..." * parameter.multiple


def choices():
    rows = {
        "--learner": LEARNERS,
        "predict --format": scoring.Format,
        "stream --gate": GateMode,
        "export --format": Format,
        "export --dialect": DIALECTS,
        "generate": GENERATORS,
        "experiment": EXPERIMENTS,
    }
    return {name: {"Takes": list(map(str, values))} for name, values in rows.items()}


def settings():
    rows = {
        "Reading text": _keys(ReadSettings),
        "Every learner": _keys(TrainSettings, but={*ReadSettings.model_fields, "learner_settings"}),
        **{name: _keys(learner_type(name).settings_type) for name in LEARNERS},
        **{f"generate {name}": _keys(pkgutil.resolve_name(path).settings_type) for name, path in GENERATORS.items()},
    }
    return {name: {"Keys": keys} for name, keys in rows.items()}


def _keys(settings_type, but=()):
    return [
        f"{key}={'/'.join(words)}" if (words := _words(field.annotation)) else key
        for key, field in settings_type.model_fields.items()
        if key not in but
    ]


def _words(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(map(str, typing.get_args(annotation)))
    return [word for part in typing.get_args(annotation) for word in _words(part)]


def installation():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    sources = (path for name in PACKAGES for path in _sources(name))
    rows = {
        "Extras": sorted(project["optional-dependencies"].keys() - {"test", "lint"}),
        "Environment": sorted({name for path in sources for name in re.findall(r"INCDT_\w+", path.read_text())}),
    }
    return {name: {"Names": names} for name, names in rows.items()}


def _sources(package):
    return (REPOSITORY / importlib.import_module(package).__path__[0]).rglob("*.py")


SECTIONS = {
    "Python": python_names,
    "Commands": commands,
    "Choices": choices,
    "Settings": settings,
    "Installation": installation,
}


def table_row(name, columns):
    cells = [", ".join(f"`{each}`" for each in names) for names in columns.values()]
    return f"| `{name}` | {' | '.join(cells)} |"
