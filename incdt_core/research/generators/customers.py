"""A made-up churn table: one row a customer and month, with text, dates, nulls, an id and a rare class."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from incdt_core.research.generators.interface import LABEL, Generator
from incdt_schemas.arrays import Array
from incdt_schemas.records.settings import Settings

_FIRST_MONTH = np.datetime64("2026-01")
_CUSTOMERS_A_BLOCK = 8000
_ROWS_A_DAY = 10_000


class CustomersSettings(Settings):
    months: int = Field(default=6, ge=1, le=120)
    churn_rate: float = Field(default=0.03, ge=0.001, le=0.5)
    first_day: datetime.date | None = None


class Customers(Generator):
    settings_type = CustomersSettings
    settings: CustomersSettings

    def __init__(self, seed: int, settings: CustomersSettings) -> None:
        super().__init__(seed, settings)
        self.block_rows = _CUSTOMERS_A_BLOCK * settings.months

    def block(self, first_row: int, random: np.random.Generator) -> pa.RecordBatch:
        months, rows = self.settings.months, self.block_rows
        month = np.tile(np.arange(months), _CUSTOMERS_A_BLOCK)

        def lasting(by_customer: Array) -> Array:
            return by_customer.repeat(months)

        def choice(shares: dict[str, float]) -> Array:
            return lasting(random.choice(list(shares), _CUSTOMERS_A_BLOCK, p=list(shares.values())))

        contract = choice({"monthly": 0.5, "one year": 0.3, "two years": 0.2})
        plan = choice({"basic": 0.4, "plus": 0.3, "family": 0.2, "premium": 0.1})
        payment = choice({"card": 0.45, "direct debit": 0.35, "invoice": 0.15, "voucher": 0.05})
        region = choice({"north": 0.2, "south": 0.25, "east": 0.2, "west": 0.25, "islands": 0.1})
        days_before = lasting(random.exponential(700, _CUSTOMERS_A_BLOCK).astype(np.int64)) + 1
        tenure = days_before // 30 + month
        list_price = np.select([plan == "basic", plan == "plus", plan == "family"], [19, 34, 52], 75)
        charge = np.round(list_price * random.lognormal(0, 0.2, rows), 2)
        usage = np.round(lasting(random.lognormal(2, 0.8, _CUSTOMERS_A_BLOCK)) * random.lognormal(0, 0.3, rows), 1)
        calls = random.poisson(lasting(random.gamma(0.8, 0.9, _CUSTOMERS_A_BLOCK)))
        satisfaction = np.clip(np.round(random.normal(7.5 - 0.7 * calls, 1.8)), 0, 10).astype(np.int64)
        paid_late = random.random(rows) < np.where(payment == "invoice", 0.2, 0.04)
        has_no_usage = random.random(rows) < 0.03
        age = lasting(np.clip(random.normal(44, 15, _CUSTOMERS_A_BLOCK), 18, 95).astype(np.int64))

        is_monthly = contract == "monthly"
        risk = (
            1.2 * is_monthly
            + 1.3 * (is_monthly & (tenure < 6))
            + 1.6 * (~is_monthly & (tenure % 12 == 11) & (tenure < 30))
            + 0.45 * np.minimum(calls, 5)
            + 1.1 * (satisfaction <= 4)
            + 0.9 * paid_late
            + 1.4 * has_no_usage
            + 0.8 * (usage < 3)
            + 1.0 * (charge > 1.3 * list_price)
            + 0.5 * (payment == "voucher")
            - 0.012 * age
        )
        churned = random.random(rows) < _chances(risk, self.settings.churn_rate)

        numbers = pa.array(lasting(first_row // months + np.arange(_CUSTOMERS_A_BLOCK))).cast(pa.string())
        columns = {
            "customer_id": pc.binary_join_element_wise(f"C{self.seed}", pc.utf8_lpad(numbers, 8, "0"), "-"),
            "month": pa.array((_FIRST_MONTH + np.arange(months)).astype(str)).take(month),
            "signed_up": _FIRST_MONTH.astype("datetime64[D]") - days_before,
            "tenure_months": tenure,
            "contract": contract,
            "plan": plan,
            "payment": payment,
            "region": pa.array(region, mask=lasting(random.random(_CUSTOMERS_A_BLOCK) < 0.02)),
            "age": pa.array(age, mask=lasting(random.random(_CUSTOMERS_A_BLOCK) < 0.1)),
            "monthly_charge": charge,
            "usage_gb": pa.array(usage, mask=has_no_usage),
            "support_calls": calls,
            "satisfaction": pa.array(satisfaction, mask=random.random(rows) < 0.6),
            "paid_late": paid_late,
            LABEL: pa.array(["stayed", "churned"]).take(churned.astype(np.int8)),
        }
        if first_day := self.settings.first_day:
            columns["day"] = np.datetime64(first_day) + (first_row + np.arange(rows)) // _ROWS_A_DAY
        return pa.record_batch(columns)


def _chances(risk: Array, mean: float) -> Array:
    """The logistic of the risks, shifted by bisection until it has the wanted mean."""
    low, high = -30.0, 30.0
    for _ in range(20):
        shift = (low + high) / 2
        chances = 1 / (1 + np.exp(-risk - shift))
        low, high = (shift, high) if chances.mean() < mean else (low, shift)
    return chances
