"""Each reader and writer beside DuckDB, on the same rows: 1 GB of them as CSV, and 1,000."""

import os
import shutil
import time
from functools import partial

import duckdb
from timing import OUTPUT, SCRATCH, WASMGRID, Timed, job, median, once, row, timed

VISITS = """
    select concat_ws('.', 10, hash(i) % 256, hash(i + 1) % 256, hash(i + 2) % 32) as ip,
        'https://site' || hash(i + 3) % 9973 || '.example/items/' || hash(i + 4) % 2000000 as url,
        (date '2024-01-01' + (hash(i + 5) % 900)::int)::text as date,
        hash(i + 6) % 100000 as revenue,
        ['Mozilla/5.0 (X11; Linux) Chrome/131 (KHTML, like Gecko)', 'curl/8.5.0',
            'Mozilla/5.0 (Android 14; Mobile) Firefox/127.0'][1 + (hash(i + 7) % 3)::int] as agent
    from range(0, {rows} * 8, 8) as numbers(i)"""
SIZE = "sum(strlen(ip) + strlen(url) + strlen(date) + strlen(agent) + revenue)"
COLUMNS = "columns = {ip: text, url: text, date: text, revenue: ubigint, agent: text}"
CSV_READER = f"{SIZE} from read_csv('{{}}', header = true, {COLUMNS})"
JSON_READER = f"{SIZE} from read_json('{{}}', {COLUMNS})"
LINES = "header = false, quote = '', delim = '|', auto_detect = false, columns = {line: text}"
# What DuckDB selects, and how it writes. The files are read as `format` was written.
FORMATS = {
    "text": (f"sum(strlen(line)) from read_csv('{{}}', {LINES})", "delim ' ', quote '', header 0"),
    "csv": (CSV_READER, "format csv"),
    "csv.gz": (CSV_READER, "format csv, compression gzip"),
    "csv.zst": (CSV_READER, "format csv, compression zstd"),
    "jsonl": (JSON_READER, "format json"),
    "parquet": (f"{SIZE} from read_parquet('{{}}')", "format parquet"),
}


def in_duckdb(query: str) -> Timed:
    """Its output is synced, as wasmgrid's is."""
    OUTPUT.mkdir()
    started = time.perf_counter()
    result = duckdb.connect().execute(query).fetchall()
    os.sync()
    return Timed(time.perf_counter() - started, f"{result[0][0]}\n", "", 0)


def run(runs: int) -> None:
    grid = (WASMGRID, "run", job("bench_formats"))
    for rows in (9_400_000, 1000):
        source, saved = SCRATCH / "visits.parquet", SCRATCH / "saved"
        duckdb.sql(f"copy ({VISITS.format(rows=rows)}) to '{source}'")
        row(f"{rows} rows", "MB", "Write, s", "DuckDB", "Read, s", "DuckDB")
        for name in [*FORMATS, "records"]:
            write = timed(runs, *grid, "-i", source, "-o", OUTPUT, "--", "write", name)
            shutil.rmtree(saved, ignore_errors=True)
            OUTPUT.rename(saved)
            read = timed(runs, *grid, "-i", saved, "--", "read", name)
            megabytes = sum(file.stat().st_size for file in saved.iterdir()) // 10**6
            if name not in FORMATS:
                row(name, megabytes, write.seconds, "", read.seconds, "")
                continue
            select, options = FORMATS[name]
            copy = f"copy (from '{source}') to '{OUTPUT}/all.{name}' ({options})"
            their_write = median(runs, partial(in_duckdb, copy))
            query = "select " + select.replace("{}", f"{saved}/part-*")
            their_read = median(runs, partial(in_duckdb, query))
            if their_read.stdout != read.stdout:
                raise SystemExit(f"{name}: DuckDB reads {their_read.stdout}, not {read.stdout}")
            row(
                name,
                megabytes,
                write.seconds,
                their_write.seconds,
                read.seconds,
                their_read.seconds,
            )

    shutil.rmtree(saved)
    saved.mkdir()
    for number in range(100_000):
        (saved / f"{number}.txt").write_text("x\n")
    counted = once(*grid, "-i", saved, "--", "read", "text")
    row(f"{counted.stdout.strip()} files of one line", counted.seconds)
    shutil.rmtree(saved)
