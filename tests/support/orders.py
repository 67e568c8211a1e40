"""A table whose label depends on every kind of derived feature, and on nothing else."""

import numpy as np
import pyarrow as pa

SHOPS = 400
COMPLAINTS = ["broken", "Too late", "СЛОМАН", "很差", "Überteuert", "👎"]
PRAISE = ["lovely", "not late", "Отлично", "很好", "günstig", "ممتاز"]
_FILLERS = [f"word{at}" for at in range(300)]
_HOUR = 3_600_000_000


def orders(rows, seed=0, parts=("dates", "values", "words"), strength=1.0):
    """Every seed has the same concept. With a `strength` of 0, labels are random."""
    concept, random = np.random.default_rng(7), np.random.default_rng(seed)
    columns, margin = {"amount": random.random(rows).round(3)}, np.zeros(rows)
    if "dates" in parts:
        placed = random.integers(-2 * 8760 * _HOUR, 6 * 8760 * _HOUR, rows).astype("datetime64[us]")
        wait = random.integers(0, 30, rows)
        days = placed.astype("datetime64[D]")
        columns["placed"] = pa.array(placed, pa.timestamp("us", "UTC"), mask=random.random(rows) < 0.02)
        columns["shipped"] = pa.array(days + wait)
        months = placed.astype("datetime64[M]")
        margin += 2.5 * (days.astype(np.int64) % 7 == 2) + 2 * (placed - days < np.timedelta64(6, "h"))
        margin += 2 * (wait > 20) + 2.5 * (months.astype(np.int64) % 12 >= 10) + 2.5 * (days - months < 5) - 2.5
    if "values" in parts:
        shop, merchant = (SHOPS * random.random(rows) ** 2).astype(int), random.integers(0, 80, rows)
        plan = random.integers(0, 2, rows)
        columns["shop"] = pa.array([f"shop-{at}" for at in shop], mask=random.random(rows) < 0.02)
        columns["merchant_id"] = pa.array(1000 + 7 * merchant, mask=random.random(rows) < 0.02)
        columns["plan"] = np.array(["basic", "plus"])[plan]
        margin += concept.normal(0, 1.6, SHOPS)[shop] + concept.normal(0, 1.6, (80, 2))[merchant, plan]
        margin += concept.normal(0, 1.2, 80)[merchant]
    if "amounts" in parts:
        items, price, discount = (
            random.integers(1, 200, rows),
            random.lognormal(0, 0.2, rows),
            random.normal(0, 9, rows),
        )
        columns |= {"items": items, "total": (items * price).round(2), "paid": (items * price - discount).round(2)}
        margin += 8 * np.log(price) + 0.2 * discount
    if "words" in parts:
        is_angry, fillers = random.random(rows) < 0.4, random.choice(_FILLERS, (rows, 3))
        said = np.where(is_angry, random.choice(COMPLAINTS, rows), random.choice(PRAISE, rows))
        notes = [f"{a}, {word}! {b} ({c})" for word, (a, b, c) in zip(said, fillers, strict=True)]
        columns["note"] = pa.array(notes, mask=random.random(rows) < 0.02)
        margin += 3 * is_angry - 1.2
    is_returned = random.random(rows) < 1 / (1 + np.exp(-strength * margin))
    return pa.table(columns | {"label": np.where(is_returned, "yes", "no")})


def loss_of(model, rows):
    probabilities = model.predict_proba(rows)
    return -np.log(probabilities[np.arange(len(rows)), (np.array(rows["label"]) == "yes").astype(int)]).mean()


def derived_names(model):
    return {column.name for column in model.encoding.derived}
