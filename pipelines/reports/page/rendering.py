"""Puts a report's sections into the page."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2

from incdt_core.models.description import decimal_text, percent, printable
from incdt_pipelines.console import counted, size_text
from incdt_pipelines.reports.measures import capitalised, measure_text
from incdt_pipelines.reports.page import changes_section, drift_section, history_section, quality_section
from incdt_pipelines.reports.page.subject import BaseSubject
from incdt_pipelines.reports.summaries import version_facts
from incdt_schemas.errors import listing


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def render(subject: BaseSubject) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "percent": percent,
        "score": subject.score_text,
        "measure": measure_text,
        "decimals": decimal_text,
        "loss": lambda loss: measure_text(quality_section.loss_of(subject, loss)),
        "capitalised": capitalised,
        "printable": printable,
        "counted": counted,
        "listing": listing,
        "size": size_text,
        "whole": lambda number: f"{number:,.0f}",
    }
    template = environment.get_template(f"{subject.model.kind}.html")
    script = _script(subject)
    shared = {
        "facts": version_facts(subject.stored.manifest, subject.model),
        "name": subject.stored.store.folder.rstrip("/").rpartition("/")[2],
        "is_current": subject.stored.store.current_version() == subject.stored.version,
        "class_figures": quality_section.class_figures(subject),
    }
    (own, data), *others = map(_of_class, subject.views)
    by_class = {str(view.positive): each for view, (_, each) in zip(subject.views[1:], others, strict=True)}
    return template.render(
        shared | own,
        is_whole=True,
        # The sections that depend on the class, for the script to put in place when another is chosen.
        other_classes={
            names["subject"].positive: template.render(shared | names, is_whole=False) for names, _ in others
        },
        learning=quality_section.learning_charts(subject),
        loss_name=quality_section.loss_name(subject),
        history=history_section.history_view(subject),
        drifts=drift_section.drift_views(subject),
        settings=changes_section.setting_texts(subject.training.settings),
        data=data | {"byClass": {at: _differences(each, data) for at, each in by_class.items()}},
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _script(subject: BaseSubject) -> str:
    return "\n".join(map(_asset, ["page.js", *subject.scripts]))


def _of_class(subject: BaseSubject) -> tuple[dict[str, Any], dict[str, Any]]:
    """What depends on the chosen class: names for the template, and data for the script."""
    has_curves = quality_section.has_both_sides(subject.ranking)
    sections = subject.sections()
    cut_offs = quality_section.cut_offs(subject) if has_curves else None
    names = {
        "subject": subject,
        "measures": quality_section.measures(subject),
        "curves": quality_section.ranking_charts(subject) if has_curves else None,
        "errors": quality_section.error_charts(subject),
        "cut_offs": cut_offs,
        "changes": changes_section.changes_view(subject),
    }
    return sections | names, {"model": sections.get(subject.model.kind, {}), "cutOffs": cut_offs}


def _differences(data: dict[str, Any], first: dict[str, Any]) -> dict[str, Any]:
    """A tree's shape and words are the same for every class, and are written once."""
    return data | {"model": {key: value for key, value in data["model"].items() if value != first["model"][key]}}
