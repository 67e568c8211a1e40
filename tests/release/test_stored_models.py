"""A model that a release has stored opens in every later one, scores as it did, and goes on learning."""

import json
import shutil

import numpy as np
import pin_release
import pyarrow.parquet as pq
import pytest
from pin_release import BROKEN_DAY, FINGERPRINTS, FIXTURES, THIRD_DAY

from incdt_core import load_model
from incdt_core.learners.registry import LEARNERS
from incdt_core.store.versions import ModelVersion
from incdt_schemas.columns.derived.derivation import Transform
from incdt_schemas.storage import files
from support.command import succeed

MODELS = sorted(path.parent for path in FIXTURES.glob("format-*/*/current.json"))
each_model = pytest.mark.parametrize("stored", MODELS, ids=lambda model: f"{model.parent.name}-{model.name}")


def test_every_learner_has_a_stored_model():
    assert {model.name for model in MODELS} == {*LEARNERS, *pin_release.STORED_MODELS}


def test_a_stored_model_has_every_kind_of_derived_feature():
    derived = load_model(FIXTURES / "format-3/boosted-derived").encoding.derived
    assert {column.derivation.transform for column in derived} == set(Transform)


def test_the_models_of_format_3_have_its_parts():
    def version(name):
        return ModelVersion(FIXTURES / "format-3" / name)

    def label(name):
        return version(name).model.encoding.label

    def state(name):
        return version(name).store.trained(version(name).manifest).state

    assert label("exposure").exposure.column == label("boosted-exposure").exposure.column == "years"
    assert label("damped").weights.damping and label("boosted-damped").weights.damping
    assert label("boosted-zeros").regression.has_tied_zeros
    assert state("boosted-passes")["passes"][0] > 1
    assert version("database").manifest.training.watermarks[0].last == "2026-01-01"
    assert version("blended").manifest.training.blend and "recent_model2_leaf" in state("boosted-blended")
    retrained = version("quarantined").manifest.training
    assert retrained.periods and retrained.levels and retrained.filled_late == {"bonus": 8600}
    assert {"binned-recent-rows.arrow", "unsettled-counts.arrow"} <= set(version("boosted-streamed").manifest.checksums)


def test_a_stored_quarantine_still_keeps_its_file_out(tmp_path):
    model = shutil.copytree(FIXTURES / "format-3/quarantined", tmp_path / "model")
    result = succeed("retrain", BROKEN_DAY, "--model", model)
    assert (result["status"], result["quarantined"]) == ("nothing new", [str(BROKEN_DAY)])


@each_model
def test_it_scores_as_it_did(stored):
    check_scores(stored)


@each_model
def test_it_learns_only_the_new_day_and_reaches_the_pinned_model(stored, tmp_path):
    before, after = succeed("describe", "--model", stored), pin_release.go_on(stored, tmp_path, succeed)
    assert after["rows"] == before["rows"] + pq.read_metadata(THIRD_DAY).num_rows
    assert after["fingerprint"] == load_model(tmp_path / "model").fingerprint
    assert after["fingerprint"] == json.loads(FINGERPRINTS.read_text())[f"stored/{stored.name}"]
    if stored.name == "stream":
        predictions = pq.read_table(tmp_path / "predictions")
        assert predictions["customer"] == pq.read_table(THIRD_DAY)["customer"]


def test_the_script_still_stores_a_model(tmp_path):
    pin_release.store_model("hoeffding", tmp_path / "new", succeed)
    check_scores(tmp_path / "new")


def test_a_ledger_knows_a_file_by_the_checksum_that_the_format_states(tmp_path):
    (tmp_path / "empty").touch()
    # XXH3-128's published value for no bytes.
    assert files.checksum(str(tmp_path / "empty")) == "99aa06d3014798d86001c324468d497f"


def check_scores(stored):
    model, then = load_model(stored), pq.read_table(f"{stored}.parquet")
    newest = json.loads(max(stored.glob("versions/*/manifest.json")).read_text())
    assert model.fingerprint == newest["fingerprint"]
    if not model.classes:
        assert np.allclose(model.predict(then)["prediction"], then["prediction"], rtol=1e-12)
        for bound in {"lower", "upper"} & set(then.column_names):
            assert np.allclose(model.predict(then, interval=0.9)[bound], then[bound], rtol=1e-12)
        return
    assert model.predict(then)["prediction"] == then["prediction"]
    assert np.allclose(model.predict_proba(then)[:, 1], then["probability_true"], rtol=0, atol=1e-12)
