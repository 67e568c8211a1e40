"""Tables that each format's own library writes and counts."""

import pyarrow as pa
import pytest

from support.service_fixtures import require_extra


class Delta:
    def __init__(self, folder):
        require_extra("deltalake", "delta")
        self.path = folder / "my table"

    @property
    def table(self):
        from deltalake import DeltaTable

        return DeltaTable(self.path)

    def append(self, rows, partition=None, **options):
        from deltalake import write_deltalake

        write_deltalake(self.path, rows, mode="append", schema_mode="merge", partition_by=partition, **options)

    def delete(self, condition):
        self.table.delete(condition)

    def compact(self):
        self.table.optimize.compact()

    def forget(self):
        self.table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)

    def rows(self):
        return pa.table(self.table.scan())

    def snapshot(self):
        return self.table.version()


class Iceberg:
    def __init__(self, folder):
        require_extra("pyiceberg", "iceberg")
        require_extra("sqlalchemy", "mlflow")
        from pyiceberg.catalog.sql import SqlCatalog

        self._catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
        self._catalog.create_namespace("shop")
        self.path, self.table = folder / "shop/customers", None

    def append(self, rows, partition=None):
        if self.table is None:
            self.table = self._catalog.create_table("shop.customers", rows.schema, location=f"file://{self.path}")
            if partition:
                with self.table.update_spec() as spec:
                    spec.add_identity(partition)
        with self.table.update_schema() as schema:
            schema.union_by_name(rows.schema)
        self.table.append(rows)

    def delete(self, condition):
        self.table.delete(condition)

    def drop(self):
        self._catalog.drop_table("shop.customers")
        self.table = None

    def compact(self):
        """pyiceberg has no compaction, so this commits what Spark's rewrite_data_files does."""
        from pyiceberg.io.pyarrow import _dataframe_to_data_files
        from pyiceberg.table.snapshots import Operation, Summary

        with self.table.transaction() as transaction, transaction.update_snapshot().overwrite() as rewrite:
            summarise = rewrite._summary
            rewrite._summary = lambda *given: Summary(Operation.REPLACE, **summarise(*given).additional_properties)
            for task in self.table.scan().plan_files():
                rewrite.delete_data_file(task.file)
            for file in _dataframe_to_data_files(self.table.metadata, self.rows(), self.table.io):
                rewrite.append_data_file(file)

    def forget(self):
        old = [each.snapshot_id for each in self.table.snapshots()[:-1]]
        self.table.maintenance.expire_snapshots().by_ids(old).commit()

    def rows(self):
        return self.table.scan().to_arrow()

    def snapshot(self):
        return self.table.current_snapshot().snapshot_id


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path)


@pytest.fixture
def iceberg(tmp_path):
    return Iceberg(tmp_path)


@pytest.fixture(params=["delta", "iceberg"])
def lake(request):
    return request.getfixturevalue(request.param)
