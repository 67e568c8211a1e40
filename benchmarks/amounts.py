"""Claims and intervals against LightGBM, and the loss on real tables: python benchmarks/amounts.py FOLDER PART...

The parts are claims, intervals and tables. FOLDER holds Parquet tables whose target is `label`.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.metrics import log_loss, mean_squared_error, mean_tweedie_deviance

from incdt_core import TreeClassifier, TreeRegressor

REGRESSIONS = ("california", "diamonds", "lending_club")
MOST_ROWS = 125_000


def divided(table: pd.DataFrame, share: float = 0.8) -> tuple[pd.DataFrame, pd.DataFrame]:
    text = table.select_dtypes(["object", "string"]).columns.drop("label", errors="ignore")
    table = table.astype(dict.fromkeys(text, "category")).sample(frac=1, random_state=0)
    return table[: int(share * len(table))], table[int(share * len(table)) :]


def stopped_lightgbm(rows: pd.DataFrame, exposure: str | None = None, **settings: object):
    """Its predictions are for an exposure of 1."""
    import lightgbm

    def dataset(part: pd.DataFrame) -> lightgbm.Dataset:
        offset = np.log(part[exposure] * rows.label.sum() / rows[exposure].sum()) if exposure else None
        return lightgbm.Dataset(part.drop(columns=["label", *filter(None, [exposure])]), part.label, init_score=offset)

    learnt, held_out = map(dataset, divided(rows, 0.9))
    settings |= {"learning_rate": 0.05, "verbose": -1, "num_threads": 1}
    return lightgbm.train(settings, learnt, 2000, [held_out], callbacks=[lightgbm.early_stopping(50, verbose=False)])


def generated_claims(count: int) -> pd.DataFrame:
    """A Poisson number of gamma amounts."""
    random = np.random.default_rng(0)
    x, years = random.normal(size=(count, 6)), random.uniform(0.05, 1, count)
    claims = random.poisson(years * np.exp(-2 + 0.5 * x[:, 0] - 0.4 * (x[:, 1] > 0.5) + 0.3 * x[:, 2] * (x[:, 3] > 0)))
    return (
        pd.DataFrame(x).add_prefix("x").assign(Exposure=years, label=random.gamma(claims, 1000 * np.exp(0.3 * x[:, 4])))
    )


def claims(folder: Path) -> None:
    for loss, power, table in (
        ("poisson", 1, pd.read_parquet(folder / "fremtpl2.parquet")),
        ("tweedie", 1.5, generated_claims(200_000)),
    ):
        rows, test = divided(table)
        own = TreeRegressor("boosted", loss=loss, exposure="Exposure").fit(rows, "label").predict(test)
        rates = stopped_lightgbm(rows, "Exposure", objective=loss).predict(test.drop(columns=["label", "Exposure"]))
        peer = rates * test.Exposure * rows.label.sum() / rows.Exposure.sum()
        print(
            loss, *(f"{mean_tweedie_deviance(test.label, each, power=power):.5f}" for each in (own, peer)), flush=True
        )


def intervals(folder: Path) -> None:
    for name in REGRESSIONS:
        rows, test = divided(pd.read_parquet(folder / f"{name}.parquet"))
        ends = [stopped_lightgbm(rows, objective="quantile", alpha=alpha) for alpha in (0.05, 0.95)]
        low, high = (model.predict(test.drop(columns="label")) for model in ends)
        for learner in ("boosted", "hoeffding"):
            lower, upper = TreeRegressor(learner).fit(rows, "label").predict_interval(test, 0.9).T
            covered = np.mean((lower <= test.label) & (test.label <= upper))
            peer = np.mean(high - low) + 2 * np.quantile(np.maximum(low - test.label, test.label - high), covered)
            print(f"{name}, {learner}: covers {covered:.1%}, width {np.mean(upper - lower):.5g}, LightGBM {peer:.5g}")


def tables(folder: Path) -> None:
    """Run it with two releases to compare them."""
    for path in sorted(folder.glob("*.parquet")):
        file = pq.ParquetFile(path)
        groups = np.linspace(0, file.num_row_groups - 1, min(file.num_row_groups, 4)).astype(int)
        table = file.read_row_groups(groups.tolist())
        table = table.take(np.random.default_rng(0).permutation(len(table))[:MOST_ROWS])
        rows, test, losses = table[: len(table) * 4 // 5], table[len(table) * 4 // 5 :], []
        for learner in ("hoeffding", "boosted"):
            if path.stem in (*REGRESSIONS, "fremtpl2"):
                predictions = TreeRegressor(learner).fit(rows, "label").predict(test)
                losses.append(mean_squared_error(test["label"].to_numpy(), predictions))
            else:
                model = TreeClassifier(learner).fit(rows, "label")
                losses.append(log_loss(test["label"].to_numpy(), model.predict_proba(test), labels=model.classes_))
        print(path.stem, *(f"{loss:.6g}" for loss in losses), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[2:]:
        {"claims": claims, "intervals": intervals, "tables": tables}[part](Path(sys.argv[1]))
