import pytest

from support import engines


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Optional even in CI: PySpark is half a gigabyte."""
    pytest.importorskip("pyspark.sql")
    with engines.spark_session(tmp_path_factory.mktemp("warehouse")) as session:
        yield session
