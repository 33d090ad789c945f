"""Real Spark writes a table of awkward types, and finds them unchanged in the result."""

import shutil
from importlib.util import find_spec

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from support.needs import need
from support.tables import all_but_the_top

pytestmark = pytest.mark.exhaustive
COLUMNS = """
    id, cast(id % 2 as int) day,
    array(rand(1), rand(2), rand(3), rand(4))::array<float> embedding,
    timestamp'9999-12-31 23:59:59.999999' valid_to, timestamp'0001-01-01 05:06:07' valid_from,
    timestamp_ntz'2020-01-01 01:00:00' no_zone,
    array(named_struct('a', timestamp'1969-12-31 12:00:00', 'b', timestamp_ntz'9999-12-31')) nested,
    map(timestamp'9999-12-31', timestamp_ntz'0001-01-01') times,
    parse_json(concat('{"a": ', id, ', "b": [1.5, null]}')) v, array(parse_json('7')) vs,
    1.5::decimal(5, 2) small, 1.5::decimal(35, 2) large, interval 1 day days, interval 1 year years,
    date'0001-01-01' first_day, 1::tinyint tiny, x'00ff' bytes
"""


@pytest.fixture
def spark(tmp_path, monkeypatch):
    need(find_spec("pyspark") and shutil.which("java"), "pyspark and Java are not installed")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
    }
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        yield session


def test_spark_reads_back_what_it_wrote(spark, tmp_path):
    def seen(path):
        frame = spark.read.parquet(str(path))
        texts = [f"cast({name} as string)" for name in frame.columns if name != "embedding"]
        rows = sorted(frame.selectExpr("id", "embedding", *texts).collect())
        return dict(frame.dtypes), [row[2:] for row in rows], [row[1] for row in rows]

    lake = tmp_path / "lake"
    spark.sql(f"select {COLUMNS} from range(40)").write.partitionBy("day").parquet(str(lake))
    types, others, vectors = seen(lake)
    expected = all_but_the_top(np.array(vectors), 1)
    options = {"vector_column": "embedding", "keep_columns": True, "chunk_rows": 8}

    abtt.run(lake, f"{tmp_path}/out/", 1, **options)
    found = seen(tmp_path / "out")
    assert found[:2] == (types, others)
    np.testing.assert_allclose(found[2], expected, atol=1e-5)
    part = next((tmp_path / "out").rglob("*.parquet"))
    assert "Variant" in str(pq.read_metadata(part).schema)

    abtt.run(lake, tmp_path / "out.parquet", 1, **options)
    changed = {"day": "bigint"}
    assert seen(tmp_path / "out.parquet")[:2] == (types | changed, others)
