"""A real MLflow with a local store."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from incdt_core import load_model
from support.bare import bare_python
from support.command import succeed, train
from support.days import day, replaced
from support.mixed import mixed
from support.service_fixtures import require_extra
from support.tables import write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tracking(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_DISABLE_AGENT_HINT", "true")
        require_extra("mlflow", "mlflow")
        # The store keeps its files below the working folder.
        patch.chdir(folder := tmp_path_factory.mktemp("mlflow"))
        yield f"sqlite:///{folder}/mlflow.db", folder


@pytest.mark.parametrize(
    ("settings", "measure"), [({"learner": "hoeffding"}, "auc"), ({"learner": "boosted", "task": "regression"}, "rmse")]
)
def test_a_logged_version_serves_the_scores_of_predict(tracking, tmp_path, settings, measure):
    import mlflow

    (uri, folder), rows, model = tracking, day(0), tmp_path / "model"
    rows = replaced(rows, "label", rows["amount"].to_numpy() ** 2) if measure == "rmse" else rows
    data = write(tmp_path / "rows.parquet", rows)
    facts = train(data, model, "--validation", data, **settings)
    logged = succeed("mlflow", "--model", model, "--tracking-uri", uri, "--register", measure)
    succeed("predict", data, "--model", model, "--output", tmp_path / "out")
    expected = pq.read_table(tmp_path / "out").to_pandas()
    for address in (logged["model_uri"], f"models:/{measure}/{logged['registered_version']}"):
        assert mlflow.pyfunc.load_model(address).predict(rows.to_pandas()).equals(expected)
    run = mlflow.get_run(logged["run_id"]).data
    assert run.metrics[measure] == facts["metrics"]["validation"][measure]
    assert (run.params["learner"], run.tags["incdt.fingerprint"]) == (settings["learner"], facts["fingerprint"])
    stored = {path.name for path in (folder / "mlruns").rglob("*")}
    assert "report.html" in stored
    assert not [name for name in stored if name.endswith((".pkl", ".arrow", ".zst"))]


def test_a_logged_model_carries_its_code_and_scores_every_form_of_request_alike(tracking, tmp_path):
    import mlflow
    from mlflow.pyfunc import scoring_server

    rows = mixed(3000)
    towns = [["007", "1.1", "1.10"][int(town[5:]) % 3] for town in rows["town"].to_pylist()]
    rows = replaced(rows, "town", towns)
    rows = replaced(rows, "z", np.datetime64("2026-01-01") + rows["z"].to_numpy())
    train(write(tmp_path / "rows.parquet", rows), model := tmp_path / "m", "--categorical", "town", learner="boosted")
    uri = succeed("mlflow", "--model", model, "--tracking-uri", tracking[0])["model_uri"]
    served, rows = mlflow.pyfunc.load_model(uri), rows.drop_columns("label")[:200]
    expected = load_model(model).predict(rows).to_pylist()

    def answer(request, form="application/json"):
        text = scoring_server.invocations(request, form, served, served.metadata.get_input_schema()).response
        return json.loads(text)["predictions"]

    for chosen in (range(200), [rows["plan"].to_pylist().index(None)], [rows["x"].to_pylist().index(None)]):
        part, wanted = rows.take(list(chosen)), [expected[at] for at in chosen]
        bodies = {"dataframe_records": part.to_pylist(), "instances": part.to_pylist(), "inputs": part.to_pydict()}
        for form, body in bodies.items():
            assert answer(json.dumps({form: body}, default=str)) == wanted, form
        assert answer(part.to_pandas().to_csv(index=False), "text/csv") == wanted
    with pytest.raises(mlflow.MlflowException, match="missing inputs"):
        served.predict(rows.drop_columns("plan").to_pandas())

    logged = Path(mlflow.artifacts.download_artifacts(uri))
    packages = [line.partition("==")[0] for line in (logged / "requirements.txt").read_text().split()]
    assert "incdt" not in packages
    (store,) = (logged / "data").iterdir()
    program = f"import incdt_core; print(incdt_core.load_model({str(store)!r}).fingerprint)"
    with_only = bare_python(tmp_path / "bare", set(packages) - {"mlflow"}, logged / "code")
    assert (
        subprocess.check_output([with_only, "-c", program], cwd=store, text=True)
        == f"{load_model(model).fingerprint}\n"
    )
