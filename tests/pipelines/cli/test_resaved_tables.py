"""Every command reads a re-saved table as it reads the clean one."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from support.command import refuse, run, succeed, train
from support.shared_data import shared_file
from support.streams import dead_letters, predictions, put


@pytest.fixture(scope="module")
def frame():
    chance, rows = np.random.default_rng(0), 1500
    frame = pd.DataFrame(
        {
            "spent": chance.integers(0, 500_000, rows) / 100,
            "town": chance.choice(["Köln", "Oslo; Norway", "Ærø"], rows),
            "postcode": chance.choice(["01234", "1234", "90210"], rows),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(chance.integers(0, 300, rows), "D"),
        }
    )
    votes = [frame.spent > 2500, frame.town == "Köln", frame.postcode == "01234", frame.joined > "2024-06-01"]
    return frame.assign(label=np.where(sum(vote.astype(int) for vote in votes) > 1, "yes", "no"))


def european(frame):
    text = frame.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y", lineterminator="\r\n")
    return f"Kunden;;;;\r\n\r\n{text}".encode("cp1252")


@pytest.fixture(scope="module")
def clean(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    frame.to_parquet(folder / "t.parquet")
    assert train(folder / "t.parquet", folder / "model")["leaves"] > 6
    succeed("predict", folder / "t.parquet", "--model", folder / "model", "--output", folder / "out")
    return folder


def test_train_and_predict(frame, clean, tmp_path):
    lines = frame.to_json(orient="records", lines=True, date_format="iso")
    forms = {"t.csv": european(frame), "t.jsonl.gz": gzip.compress(lines.encode())}
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        facts = train(tmp_path / name, tmp_path / f"{name}-model")
        assert facts["fingerprint"] == succeed("describe", "--model", clean / "model")["fingerprint"]
    (tmp_path / "loud.csv").write_bytes(european(frame.rename(columns=str.upper)))
    outcome = run("predict", tmp_path / "loud.csv", "--model", clean / "model", "--output", tmp_path / "out")
    assert "detected in loud.csv: Windows-1252; semicolons; the header on line 3" in outcome.err
    assert pq.read_table(tmp_path / "out") == pq.read_table(clean / "out")


def test_a_model_remembers_its_overrides(frame, clean, tmp_path):
    early = frame[frame.joined.dt.day <= 12]
    for name, part in {"first.csv": early[:400], "second.csv": early[400:]}.items():
        (tmp_path / name).write_bytes(european(part))
    first, second, model = tmp_path / "first.csv", tmp_path / "second.csv", tmp_path / "model"
    assert "--set date_order=dmy" in refuse("train", first, "--label", "label", "--model", model)
    assert "--set date_order=dmy" in refuse("evaluate", second, "--model", clean / "model")
    right, wrong = (
        succeed("evaluate", second, "--model", clean / "model", "--set", f"date_order={order}")["accuracy"]
        for order in ("dmy", "mdy")
    )
    assert right > 0.97 > wrong
    train(first, model, date_order="dmy", gate_metric="none")
    assert succeed("retrain", second, "--model", model)["rows"] == len(early)
    assert "ambiguous" in refuse("evaluate", second, "--model", model, "--set", "date_order=auto")


def test_a_stream(frame, clean, tmp_path):
    rows = frame[:300].rename(columns=str.title).drop(columns="Label")
    put(tmp_path / "in" / "t.csv", european(rows) + b"much;Oslo;1234;31.01.2024\r\n")
    model = shutil.copytree(clean / "model", tmp_path / "model")
    arguments = ["--label", "label", "--model", model, "--output", tmp_path / "out", "--stop-after-idle", 0.5]
    succeed("stream", tmp_path / "in", *arguments)
    expected = pq.read_table(clean / "out")["probability_yes"][:300]
    assert predictions(tmp_path / "out")["probability_yes"].to_pylist() == expected.to_pylist()
    assert len(dead_letters(model)) == 1


def test_a_column_that_gives_the_label_away_gets_a_warning(frame, clean, tmp_path):
    def warned(facts):
        return [notice["column"] for notice in facts["notices"] if "gives the label away" in notice["text"]]

    frame.assign(left_on=frame.joined.where(frame.label == "yes")).to_parquet(tmp_path / "t.parquet")
    assert warned(train(tmp_path / "t.parquet", tmp_path / "model")) == ["left_on"]
    assert warned(succeed("describe", "--model", clean / "model")) == []


@pytest.mark.parametrize(
    ("label", "name"), [(np.arange(60), "an id"), (np.arange(3000) % 300 / 7, "regression target")]
)
def test_a_label_that_is_no_class_is_named(tmp_path, label, name):
    pd.DataFrame({"x": 1, "label": label}).to_parquet(tmp_path / "t.parquet")
    assert name in refuse("train", tmp_path / "t.parquet", "--label", "label", "--model", tmp_path / "model")


@pytest.mark.parametrize("name", ["crx", "hypo"])
def test_quinlans_files_train_as_published(name, tmp_path):
    succeed("train", shared_file(f"as-published/{name}.data"), "--label", "class", "--model", tmp_path)
    report = succeed("evaluate", shared_file(f"as-published/{name}.test"), "--model", tmp_path)
    assert report["accuracy"] > {"crx": 0.8, "hypo": 0.98}[name]


@pytest.mark.parametrize(
    ("name", "label", "twin"), [("bank-full.csv", "y", "bank"), ("Telco-Customer-Churn.csv", "Churn", "telco")]
)
def test_published_csv_scores_as_its_parquet_twin(name, label, twin, tmp_path):
    aucs = []
    for path, column in (
        (shared_file(f"as-published/{name}"), label),
        (shared_file(f"tables/{twin}.parquet"), "label"),
    ):
        succeed("train", path, "--label", column, "--model", tmp_path / column)
        aucs.append(succeed("evaluate", path, "--model", tmp_path / column)["auc"])
    print(name, aucs)
    assert aucs[0] == pytest.approx(aucs[1], abs=0.005)
