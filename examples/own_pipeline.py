"""incdt's transforms in a pipeline of your own: derive a column, train, then score and evaluate a later month.

incdt generate customers --rows 200000 --output customers
python examples/own_pipeline.py customers churn-model results
"""

import json
import sys

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.options.pipeline_options import PipelineOptions

from incdt_transforms import Evaluate, Predict, ReadTable, Train

LAST_MONTH = "2026-06"


def with_charge_per_gb(batch: pa.Table) -> pa.Table:
    return batch.append_column("charge_per_gb", pc.divide(batch["monthly_charge"], batch["usage_gb"]))


def main(table: str, model: str, results: str, *beam_flags: str) -> None:
    # FnApiRunner is the DirectRunner's own engine, without its attempt to download Prism.
    flags = list(beam_flags) or ["--runner=FnApiRunner"]

    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        _ = (
            pipeline
            | ReadTable(table)
            | beam.Map(with_charge_per_gb)
            | beam.Map(lambda batch: batch.filter(pc.field("month") < LAST_MONTH))
            | Train(model, label="label", id="customer_id", ignore=["month"])
        )

    # Predict and Evaluate fix their version when they are made, so they go in a second pipeline.
    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        last_month = (
            pipeline
            | ReadTable(table)
            | beam.Map(with_charge_per_gb)
            | beam.Map(lambda batch: batch.filter(pc.field("month") == LAST_MONTH))
        )
        _ = (
            last_month
            | Predict(model, keep=["customer_id"])
            | beam.FlatMap(lambda scored: scored.filter(pc.field("probability_churned") > 0.1).to_pylist())
            | "Rows as JSON" >> beam.Map(json.dumps)
            | "Write rows" >> beam.io.WriteToText(f"{results}/at-risk.jsonl", shard_name_template="")
        )
        _ = (
            last_month
            | Evaluate(model)
            | "Metrics as JSON" >> beam.Map(json.dumps)
            | "Write metrics" >> beam.io.WriteToText(f"{results}/metrics.json", shard_name_template="")
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
