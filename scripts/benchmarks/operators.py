"""Each operator on one slot, beside the standard library on one thread."""

from timing import TARGET, WASMGRID, job, row, timed

KEYED = """reduce_by_key group_by_key group_by_key_sorted top_by_key cogroup join broadcast_join
    anti_join distinct sort_by_key partition_by cache collect"""
PLAIN = """map filter flat_map try_map map_partitions chunks union coalesce zip zip_with_index
    cartesian repartition sample random_split max top stats histogram approx_count_distinct
    approx_percentiles"""
KEYS = [(kind, "uniform") for kind in ("u64", "Str", "String", "struct", "long")] + [
    ("String", "skewed"),
    ("String", "sorted"),
]
SMALL = 1000


def run(runs: int) -> None:
    grid = (WASMGRID, "run", job("bench_operators"), "--slots", "1", "--")

    def compare(*case: str) -> tuple[float, float]:
        ours, native = timed(runs, *grid, *case), timed(runs, TARGET / "job/bench_operators", *case)
        if ours.stdout != native.stdout:
            raise SystemExit(f"{case} gives {ours.stdout} and should give {native.stdout}")
        return ours.seconds, ours.seconds / native.seconds

    row("Operator", "1,000 records, ms", *(" ".join(key) for key in KEYS))
    for name in KEYED.split():
        small, _ = compare(name, "String", "uniform", str(SMALL))
        row(name, round(small * 1000), *(compare(name, *key, "2000000")[1] for key in KEYS))
    row("Operator", "1,000 records, ms", "50M records, s", "Times native")
    for name in PLAIN.split():
        small, _ = compare(name, "none", "uniform", str(SMALL))
        row(name, round(small * 1000), *compare(name, "none", "uniform", "50000000"))
