"""The whole job of `incdt mlflow`: one run with a version's settings, measures, report and model."""

import contextlib
import dataclasses
import json
import os
import re
import sys
import tempfile
from importlib import metadata
from typing import Any

from incdt_core.exports import mlflow_model
from incdt_core.models.model import Model
from incdt_core.scoring.report_findings import sample_findings
from incdt_core.store.measures import measures_of
from incdt_core.store.versions import ModelVersion
from incdt_pipelines.reports.page import rendering
from incdt_pipelines.reports.page.model_sections import subject_type
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError, JobError

# Read when MLflow is imported. With these it contacts the tracking store and nothing else.
for _switch in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_DISABLE_AGENT_HINT"):
    os.environ.setdefault(_switch, "true")

try:
    import mlflow
    import mlflow.pyfunc
    from mlflow.exceptions import MlflowException
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema
except ImportError as error:
    raise InputError("This needs MLflow. Install it with `pip install mlflow-skinny alembic sqlalchemy`.") from error

_MOST_PARAMETER_CHARACTERS = 6000
_CODE = re.compile(r"[-+]?0\d+|\+\d+|-?\d*\.\d*|[-+]?[\d.]+[eE][-+]?\d+|\d{16,}")


def log_version(stored: ModelVersion, tracking_uri: str, experiment: str, register: str | None) -> dict[str, Any]:
    try:
        # MLflow prints links of its own, and standard output is for the result.
        with contextlib.redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as folder:
            mlflow.set_tracking_uri(tracking_uri)
            mlflow.set_experiment(experiment)
            with mlflow.start_run(run_name=f"version {stored.version}") as run:
                _log_facts(stored)
                mlflow_model.copy_for_scoring(stored, store := os.path.join(folder, "store"))
                logged = mlflow.pyfunc.log_model(
                    name="model",
                    loader_module=mlflow_model.__name__,
                    data_path=store,
                    code_paths=mlflow_model.copy_code(os.path.join(folder, "code")),
                    pip_requirements=[
                        f"{name}=={metadata.version(name)}" for name in (*mlflow_model.SCORING_PACKAGES, "pandas")
                    ],
                    signature=_signature(stored.model),
                    registered_model_name=register,
                )
    except MlflowException as error:
        reason = " ".join(error.message.split())[:500]
        if error.get_http_status_code() < 500:
            raise InputError(
                f"MLflow refuses the run. Check --tracking-uri and the names. It says: {reason}"
            ) from error
        raise JobError(f"MLflow could not log the run: {reason}") from error
    registered = logged.registered_model_version
    return {"run_id": run.info.run_id, "model_uri": logged.model_uri, "registered_version": registered}


def _signature(model: Model) -> ModelSignature:
    """MLflow's own types would refuse integers for a float, so the model types the cells, as it does for `predict`."""
    inputs = [
        ColSpec("string" if _has_codes(column) else AnyType(), column.name, required=column.name in model.columns)
        for column in model.graph_columns
    ]
    predicted = {bool: "boolean", int: "long", float: "double"}.get(type([*model.classes, 0.0][0]), "string")
    outputs = [ColSpec("double" if at else predicted, name) for at, name in enumerate(model.output_names)]
    return ModelSignature(Schema(inputs) if inputs else None, Schema(outputs))


def _has_codes(column: Column) -> bool:
    """Whether a request in CSV could lose a category's spelling, such as `007` or `1.10`, by reading it as a number."""
    may_have_codes = column.is_hashed or any(map(_CODE.fullmatch, column.position_of_name))
    return column.source_kind is Kind.CATEGORY and may_have_codes


def _log_facts(stored: ModelVersion) -> None:
    training, model = stored.manifest.training, stored.model
    settings, measures = training.settings.flat(), measures_of(training)
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    mlflow.log_params({key: text[:_MOST_PARAMETER_CHARACTERS] for key, text in texts.items()})
    tags = {"model": stored.store.folder, "version": stored.version, "fingerprint": model.fingerprint}
    tags |= {"measured_on": measures.pop("source"), "measured_rows": measures.pop("rows")} if measures else {}
    tags |= {"gate": training.gate.reason} if training.gate else {}
    mlflow.set_tags({f"incdt.{key}": value for key, value in tags.items()})
    mlflow.log_metrics({"rows": training.rows, **model.size._asdict(), **measures})
    subject = subject_type(model)(stored, model.encoding.label.classes.index(training.positive))
    if subject.needs_sample:
        subject = dataclasses.replace(subject, sample=sample_findings(stored, subject.positive))
    mlflow.log_text(rendering.render(subject), "report.html")
