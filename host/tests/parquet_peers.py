"""Writes Parquet with pyarrow and DuckDB, or reads wasmgrid's with both. Prints rows as JSON."""

import json
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

Row = dict[str, Any]

SCHEMA = pa.schema(
    {
        "unread": pa.binary(),
        "id": pa.int64(),
        "small": pa.uint8(),
        "name": pa.string(),
        "flag": pa.bool_(),
        "ratio": pa.float32(),
        "scores": pa.list_(pa.int32()),
        "place": pa.struct({"tags": pa.list_(pa.string()), "x": pa.float64()}),
        "counts": pa.map_(pa.string(), pa.int64()),
        "colour": pa.string(),
        "price": pa.decimal128(20, 2),
        "at": pa.timestamp("us", tz="UTC"),
        "day": pa.date32(),
    }
)


def row(i: int) -> Row:
    return {
        "unread": bytes(i % 5),
        "id": i,
        "small": i % 256,
        "name": None if i % 3 == 0 else f"né {i}" * (i % 5),
        "flag": i % 2 == 0,
        "ratio": i / 4,
        "scores": None if i % 4 == 0 else [None, -i, i][: i % 5],
        "place": None if i % 7 == 0 else {"x": i / 3, "tags": ["t"] * (i % 3)},
        "counts": {f"k{n}": n - i for n in range(i % 3)},
        "colour": ["Red", "Green"][i % 2],
        "price": Decimal(i - 10_000).scaleb(-2),
        "at": datetime.fromtimestamp(1_700_000_000 + i, UTC) + timedelta(microseconds=i % 7 or 1),
        "day": date(1969, 12, 1) + timedelta(days=i),
    }


def as_json(row: Row) -> Row:
    at = row["at"].isoformat().replace("+00:00", "Z")
    spelled = {**row, "price": str(row["price"]), "at": at, "day": str(row["day"])}
    return {name: value for name, value in spelled.items() if name != "unread"}


def write() -> list[Row]:
    rows = [row(i) for i in range(3000)]
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), "pyarrow.parquet", row_group_size=500)
    duckdb.sql("copy (from 'pyarrow.parquet') to 'duckdb.parquet' (compression zstd)")
    return [as_json(row) for row in rows]


def checked(table: pa.Table, is_partitioned: bool) -> list[Row]:
    rows: list[Row] = sorted(table.to_pylist(maps_as_pydicts="strict"), key=lambda row: row["id"])
    if is_partitioned and any(row.pop("group") != f"a/{row['id'] % 2} é" for row in rows):
        sys.exit("a row is in the wrong partition")
    return rows


def read() -> list[list[Row]]:
    by_duckdb = "from read_parquet('partitioned/*/*.parquet', hive_partitioning = true)"
    return [
        checked(pq.read_table("plain"), False),
        checked(pq.read_table("partitioned"), True),
        checked(pa.table(duckdb.sql("from 'plain/*.parquet'")), False),
        checked(pa.table(duckdb.sql(by_duckdb)), True),
    ]


print(json.dumps(write() if sys.argv[1] == "write" else read()))
