"""Records what the installed incdt gives, for tests/release to hold later code to. It uses only the public surface.

    python scripts/pin_release.py models                    store each model that tests/fixtures lacks
    python scripts/pin_release.py fingerprints [PREFIX]     write the fingerprints again, all or those of some cases

A stored model never changes, since it stands for those that users have. A fingerprint changes only with a commit that
corrects a result on purpose, and says so.
"""

import functools
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from incdt_core import TreeClassifier, load_model

REPOSITORY = Path(__file__).resolve().parents[1]
FIXTURES = REPOSITORY / "tests/fixtures"
FINGERPRINTS = REPOSITORY / "tests/release/fingerprints.json"
SHARED_DATA = REPOSITORY.parent / "shared/data"
# Stored, and not made afresh, because a ledger knows a file by its bytes.
FIRST_DAY, SECOND_DAY, THIRD_DAY = (FIXTURES / f"days/day-{number}.parquet" for number in (1, 2, 3))
# A first and a third day from tests/support/orders.py, which have every kind of derived feature.
ORDERS = FIXTURES / "orders"
# Three days for the parts of format 3, and a day with flipped labels.
POLICIES = FIXTURES / "policies"
BROKEN_DAY = FIXTURES / "broken-policies.parquet"
_INSTALLED = Path(sys.executable).with_name("incdt")

# Runs a command with --json, and returns what it printed.
Command = Callable[..., dict[str, Any]]


def listed_choices(option: str) -> list[str]:
    page = (REPOSITORY / "docs/public-surface.md").read_text().partition("## Choices")[2].partition("## ")[0]
    (row,) = [line for line in page.splitlines() if line.startswith(f"| `{option}` |")]
    return re.findall("`([^`]+)`", row)[1:]


LEARNERS = listed_choices("--learner")


def installed_command(name: str, *arguments: object) -> dict[str, Any]:
    line = [_INSTALLED, name, "--json", *map(str, arguments)]
    return json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)


def assignments(settings: dict[str, Any]) -> list[str]:
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


# Tables. They come from RandomState, whose numbers numpy promises never to change.


def day_of_customers(rows: int, seed: int) -> pa.Table:
    """Its columns have few values, so that its models are small."""
    random = np.random.RandomState(seed)
    calls, plan = random.randint(0, 8, rows), random.choice(["basic", "plus", "family"], rows)
    return pa.table(
        {
            "customer": random.randint(0, 5000, rows),
            "calls": pa.array(calls, mask=random.rand(rows) < 0.1),
            "plan": plan,
            "joined": np.datetime64("2026-01-01") + random.randint(0, 5, rows),
            "label": ((calls > 4) | (plan == "plus")) != (random.rand(rows) < 0.05),
        }
    )


def day_of_policies(rows: int, day: int) -> pa.Table:
    """Three labels, an exposure, very uneven weights, many towns, and a column that is empty on the first day."""
    random = np.random.RandomState(day)
    customer, calls = random.randint(0, 3000, rows), random.randint(0, 8, rows)
    town, years = customer % 300, random.choice([0.25, 0.5, 1.0], rows)
    risk = 0.05 + 0.5 * (calls > 4) + 0.3 * (town % 7 < 2)
    has_claim = random.rand(rows) < risk
    return pa.table(
        {
            "customer": customer,
            "day": np.full(rows, np.datetime64("2026-01-01") + day),
            "calls": calls,
            "plan": np.array(["basic", "plus", "family"])[customer % 3],
            "town": [f"town {number}" for number in town],
            "bonus": pa.array(random.randint(0, 3, rows), mask=np.full(rows, day == 0)),
            "years": years,
            "worth": 10 ** random.choice(4, rows, p=[0.6, 0.3, 0.08, 0.02]),
            "claims": has_claim * random.poisson(4 * years),
            "premium": np.ceil(random.gamma(4, 10 * risk)),
            "label": has_claim,
        }
    )


@functools.cache
def mixed_table(rows: int = 12_000) -> pa.Table:
    """Every kind of column, missing cells and labels, three classes, and a concept that changes near the end."""
    random = np.random.RandomState(0)
    amount, age, is_member = random.lognormal(3, 1, rows), random.randint(18, 90, rows), random.rand(rows) < 0.4
    region, seconds = random.randint(0, 12, rows), random.randint(0, 10**7, rows)
    is_late = np.arange(rows) > 0.8 * rows
    score = np.log(amount) + np.where(is_late, -1, 1) * (region % 3 - 1) + is_member * (age > 50) + seconds / 10**7
    label = np.array(["low", "middle", "high"])[np.digitize(score + random.normal(0, 0.3, rows), [3, 4.5])]
    return pa.table(
        {
            "amount": pa.array(amount.round(2), mask=random.rand(rows) < 0.05),
            "age": age,
            "is_member": is_member,
            "region": pa.array([f"region {number}" for number in region], mask=random.rand(rows) < 0.05),
            "seen": np.datetime64("2026-01-01T00:00:00") + seconds,
            "noise": random.rand(rows),
            "label": pa.array(label, mask=random.rand(rows) < 0.01),
        }
    )


# Stored models.

_SMALL = {"memory": "2MB", "reservoir": 200}
# With so few codes, the values of `calls` must be grouped.
_GROUPED = {"categorical": "calls", "bins": 6}
_STORED_SETTINGS: dict[str, dict[str, Any]] = {
    "vfdt": {"leaves": "naive-bayes"},
    "cvfdt": {"window": 1000},
    "vfdt-drift": {"learner": "vfdt", "drift": True},
    "boosted": {"head_rows": 3000, "max_trees": 40},
    "boosted-amounts": {"learner": "boosted", "task": "regression", "head_rows": 3000, "max_trees": 40},
    "amounts": {"learner": "hoeffding", "task": "regression"},
    "weighted": {"learner": "hoeffding", "class_weight": "balanced"},
    "grouped": {"learner": "hoeffding", **_GROUPED},
    "boosted-grouped": {"learner": "boosted", "head_rows": 3000, "max_trees": 40, **_GROUPED},
    "boosted-quantile": {"learner": "boosted", "task": "regression", "loss": "quantile", "max_trees": 20},
    "boosted-poisson": {"learner": "boosted", "task": "regression", "loss": "poisson", "max_trees": 20},
    "with-cost": {"learner": "hoeffding", "cost": "fn=4"},
    "blended": {"learner": "hoeffding", "time": "joined", "half_life": "1d", "reservoir": "auto"},
    "boosted-blended": {
        "learner": "boosted",
        "time": "joined",
        "half_life": "1d",
        "max_trees": 20,
        "reservoir": "auto",
    },
    "boosted-derived": {
        "learner": "boosted",
        "max_trees": 20,
        "learning_rate": 0.3,
        "memory": "16MB",
        "reservoir": "off",
    },
    "boosted-tweedie": {"learner": "boosted", "task": "regression", "loss": "tweedie", "max_trees": 20},
}
_IN_FORMAT_2 = (
    *("stagger", "aq11", "boosted", "boosted-amounts", "amounts", "weighted", "grouped", "boosted-grouped"),
    *("boosted-quantile", "boosted-poisson", "with-cost", "boosted-retrained", "boosted-stream", "boosted-saved"),
)
STORED_MODELS = [*LEARNERS, "retrained", "stream", "saved", "saved-in-warm-up", "vfdt-drift", *_IN_FORMAT_2[3:]]
_CLAIMS = {"task": "regression", "label": "claims"}
_BOOSTED = {"learner": "boosted", "max_trees": 20}
_ON_POLICIES: dict[str, dict[str, Any]] = {
    "exposure": {**_CLAIMS, "exposure": "years"},
    "boosted-exposure": {**_BOOSTED, **_CLAIMS, "exposure": "years"},
    "boosted-zeros": {**_BOOSTED, **_CLAIMS, "loss": "quantile"},
    "boosted-gamma": {**_BOOSTED, "task": "regression", "label": "premium", "loss": "gamma"},
    "damped": {"weight": "worth"},
    "boosted-damped": {**_BOOSTED, "weight": "worth"},
    "boosted-passes": {
        "learner": "boosted",
        "columns": "calls,town",
        "derive": "off",
        "learning_rate": 0.2,
        "head_rows": 1000,
        "passes": 3,
    },
    "database": {"time": "day", "id": "customer"},
    "quarantined": {"columns": "calls,plan,bonus", "id": "customer", "memory": "16MB", "reservoir": "auto"},
    "boosted-streamed": {**_BOOSTED, "columns": "calls,town", "id": "customer", "memory": "16MB", "reservoir": "auto"},
}
_IN_FORMAT_3 = ("blended", "boosted-blended", "boosted-tweedie", "boosted-derived", *_ON_POLICIES)
STORED_MODELS += _IN_FORMAT_3


def _way_of(name: str) -> str:
    return name.removeprefix("boosted-")


def _days_of(name: str) -> Path:
    return POLICIES if name in _ON_POLICIES else ORDERS if _way_of(name) == "derived" else FIRST_DAY.parent


def _as_database(days: Path) -> str:
    """The address of a table, beside the folder, that holds its files' rows."""
    with duckdb.connect(path := days.with_suffix(".duckdb")) as database:
        database.execute("CREATE TABLE policies AS FROM read_parquet(?)", [sorted(map(str, days.iterdir()))])
    return f"{path}?table=policies"


def _learn_policies(name: str, days: Path, model: Path, command: Command) -> None:
    settings = {"label": "label", "columns": "calls,plan", "memory": "2MB", "reservoir": "off"} | _ON_POLICIES[name]
    options = ["--model", model, *assignments(settings)]
    if name == "boosted-streamed":
        command("stream", days, *options, "--keep-versions", 1, "--stop-after-idle", 0)
        return
    command("train", _as_database(days) if name == "database" else days, *options)
    if name == "quarantined":
        shutil.copy(POLICIES / SECOND_DAY.name, days)
        shutil.copy(BROKEN_DAY, days)
        # Status 3 tells of the broken day.
        subprocess.run([_INSTALLED, "retrain", days, "--model", model], check=False, capture_output=True)


def store_model(name: str, destination: Path, command: Command) -> None:
    """Beside the model's folder go some rows, with their scores."""
    # A model records paths, so it is made where they say nothing of this machine.
    with tempfile.TemporaryDirectory() as temporary:
        model, days = Path(temporary, "model"), Path(temporary, "days")
        days.mkdir()
        shutil.copy(_days_of(name) / FIRST_DAY.name, days)
        way, small = _way_of(name), _SMALL
        if way in ("retrained", "stream", "saved") and way != name:
            small = _SMALL | {"learner": "boosted", "max_trees": 40}
        shared_options = ["--model", model, "--label", "label", *assignments(small)]
        if name in _ON_POLICIES:
            _learn_policies(name, days, model, command)
        elif way == "retrained":
            command("train", days, *shared_options, "--id", "customer")
            shutil.copy(SECOND_DAY, days)
            command("retrain", days, "--model", model)
        elif way == "stream":
            shutil.copy(SECOND_DAY, days)
            command("stream", days, *shared_options, "--id", "customer", "--keep-versions", 1, "--stop-after-idle", 0)
        elif way.startswith("saved"):
            rows = pq.read_table(FIRST_DAY)[: 1000 if name == "saved-in-warm-up" else None]
            TreeClassifier(ignore=["customer"], **small).partial_fit(rows, "label").save(model)
        else:
            settings = assignments({"learner": name} | _STORED_SETTINGS.get(name, {}))
            command("train", days, *shared_options, "--ignore", "customer", *settings)
        shutil.copytree(model, destination, ignore=shutil.ignore_patterns(".lock"))
    rows, stored = pq.read_table(_days_of(name) / THIRD_DAY.name)[:60], load_model(destination)
    scores = stored.predict(rows, keep=rows.column_names, interval=None if stored.classes else 0.9)
    pq.write_table(scores, f"{destination}.parquet")


def stored_folder(name: str) -> Path:
    return FIXTURES / f"format-{3 if name in _IN_FORMAT_3 else 2 if name in _IN_FORMAT_2 else 1}" / name


def store_missing_models() -> None:
    # The first day is longer than the warm-up, so that a version holds its learner's own state.
    for seed, (day, rows) in enumerate({FIRST_DAY: 8300, SECOND_DAY: 600, THIRD_DAY: 600}.items()):
        if not day.exists():
            day.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(day_of_customers(rows, seed), day, compression="zstd")
    if not POLICIES.exists():
        POLICIES.mkdir()
        for number, rows in enumerate([8600, 600, 600]):
            pq.write_table(day_of_policies(rows, number), POLICIES / f"day-{number + 1}.parquet", compression="zstd")
        good = day_of_policies(600, 3)
        pq.write_table(good.drop_columns("label").append_column("label", pc.invert(good["label"])), BROKEN_DAY)
    for name in STORED_MODELS:
        if not (destination := stored_folder(name)).exists():
            store_model(name, destination, installed_command)


def go_on(stored: Path, folder: Path, command: Command) -> dict[str, Any]:
    """Has a copy of a stored model, `folder`/model, learn the third day as its user would."""
    model, days = shutil.copytree(stored, folder / "model"), shutil.copytree(_days_of(stored.name), folder / "days")
    way = _way_of(stored.name)
    if way not in ("stream", "retrained", "quarantined"):
        (days / SECOND_DAY.name).unlink(missing_ok=True)
    if way in ("stream", "streamed"):
        return command("stream", days, "--model", model, "--output", folder / "predictions", "--stop-after-idle", 0)
    if way == "database":
        # A watermark belongs to an address, so the copy is told where its table now is.
        address, manifest = _as_database(days), model / "versions/000001/manifest.json"
        (watermark,) = json.loads(manifest.read_text())["training"]["watermarks"]
        manifest.write_text(manifest.read_text().replace(watermark["path"], address))
        return command("retrain", address, "--model", model, "--set", "gate_metric=none")
    if way.startswith("saved"):
        # Rows from Python are in no ledger, so their file would be learnt again.
        (days / FIRST_DAY.name).unlink()
    return command("retrain", days, "--model", model, "--set", "gate_metric=none")


# Fingerprints. A case takes an empty folder and a way to run commands, and gives a model's fingerprint.

Case = Callable[[Path, Command], str]

_VARIANTS: list[tuple[str, dict[str, Any]]] = [
    *((learner, {}) for learner in LEARNERS),
    ("hoeffding", {"head_rows": 1000}),
    ("boosted", {"head_rows": 3000}),
    ("hoeffding", {"head_rows": 1000, "memory": "200KB", "seed": 3, "bins": 64}),
    ("vfdt", {"head_rows": 1000, "criterion": "gini", "leaves": "naive-bayes", "delta": 0.01}),
    ("c45", {"reservoir": 2000, "prune": False}),
    ("iti", {"mode": "error-correcting"}),
    ("iadem", {"head_rows": 1000, "leaves": "naive-bayes"}),
    ("adaptive", {"leaves": "majority"}),
    ("cvfdt", {"window": 2000, "check": 500, "test_rows": 200, "delta": 0.01}),
    ("sliding-box", {"aim_mutations": True, "merge_trees": True}),
    ("window-c45", {"mode": "incremental"}),
    ("vfdt", {"drift": True, "delta": 0.01}),
]
# These take far longer for each row than the others, so they get only a table's first rows.
_MOST_ROWS = {"iti": 10_000, "sliding-box": 3000, "health-point": 3000, "window-c45": 3000}
_MOST_ROWS |= dict.fromkeys(["id4", "cart", "olin", "iolin", "aq11"], 3000)
_SHARED_TABLES = {
    **dict.fromkeys(["adult", "bank", "telco", "electricity", "shuttle"], LEARNERS),
    "covertype": ["hoeffding", "vfdt", "adaptive"],
}
_PUBLISHED_FILES = {
    "bank-full.csv": ["--label", "y"],
    "Telco-Customer-Churn.csv": ["--label", "Churn", "--id", "customerID"],
}


def _learnt(method: str, table: Path | None, learner: str, settings: dict[str, Any], *_: object) -> str:
    rows = (mixed_table() if table is None else pq.read_table(table))[: _MOST_ROWS.get(learner)]
    if learner == "stagger":
        # It learns two classes only.
        rows = rows.drop_columns("label").append_column("label", pc.equal(rows["label"], rows["label"].drop_null()[0]))
    return getattr(TreeClassifier(learner, **settings), method)(rows, "label").model_.fingerprint


def _trained(table: Path, options: list[str], folder: Path, command: Command) -> str:
    return command("train", table, "--model", folder / "model", *options)["fingerprint"]


def _trained_on_generated(kind: str, folder: Path, command: Command) -> str:
    command("generate", kind, "--rows", 30_000, "--output", folder / "rows")
    return _trained(folder / "rows", ["--label", "label", "--shards", "2", "--set", "head_rows=5000"], folder, command)


def _gone_on(stored: Path, folder: Path, command: Command) -> str:
    return go_on(stored, folder, command)["fingerprint"]


def _cases() -> Iterator[tuple[str, Case]]:
    for method in ("fit", "partial_fit"):
        for learner, settings in _VARIANTS:
            variant = ",".join([learner, *(f"{key}={value}" for key, value in settings.items())])
            yield f"mixed/{method}/{variant}", functools.partial(_learnt, method, None, learner, settings)
    for name in STORED_MODELS:
        yield f"stored/{name}", functools.partial(_gone_on, stored_folder(name))
    for kind in listed_choices("generate"):
        yield f"generated/{kind}", functools.partial(_trained_on_generated, kind)
    for name, learners in _SHARED_TABLES.items():
        table = SHARED_DATA / f"tables/{name}.parquet"
        for learner in learners:
            yield f"shared/{name}/{learner}", functools.partial(_learnt, "fit", table, learner, {})
        in_rounds = ["--label", "label", "--shards", "2", "--set", "head_rows=2000"]
        yield f"shared/{name}/in-rounds", functools.partial(_trained, table, in_rounds)
        yield f"shared/{name}/in-order", functools.partial(_learnt, "partial_fit", table, "hoeffding", {})
    for name, options in _PUBLISHED_FILES.items():
        yield f"shared/{name}", functools.partial(_trained, SHARED_DATA / "as-published" / name, options)


CASES = dict(_cases())


def write_fingerprints(prefix: str = "") -> None:
    pinned = json.loads(FINGERPRINTS.read_text()) if FINGERPRINTS.exists() else {}
    for name, case in CASES.items():
        if not name.startswith(prefix):
            continue
        if name.startswith("shared/") and not SHARED_DATA.exists():
            print(f"{name} stays as it was, since {SHARED_DATA} is absent")
            continue
        with tempfile.TemporaryDirectory() as folder:
            fingerprint = case(Path(folder), installed_command)
        if fingerprint != pinned.get(name):
            print(f"{name}: {pinned.get(name, 'new')} -> {fingerprint}", flush=True)
            pinned[name] = fingerprint
            FINGERPRINTS.write_text(json.dumps(pinned, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["models"]:
            store_missing_models()
        case ["fingerprints", *prefix] if len(prefix) <= 1:
            write_fingerprints(*prefix)
        case _:
            sys.exit(__doc__)
