"""Runs and times commands, in a scratch directory and with no access to real credentials."""

import os
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

TARGET = Path("target").absolute()
SCRATCH = TARGET / "bench"
OUTPUT = SCRATCH / "output"
WASMGRID = str(TARGET / "release/wasmgrid")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
    "AWS_ACCESS_KEY_ID": "testkey",
    "AWS_SECRET_ACCESS_KEY": "testsecret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "WASMGRID_CACHE_DIR": str(SCRATCH / "cache"),
    "WASMGRID_TOKEN": "a-token-for-benchmarks",
}


@dataclass
class Timed:
    seconds: float
    stdout: str
    stderr: str
    peak_mib: int


def job(name: str) -> str:
    """A component's path. It is compiled first, so that no timing includes that."""
    path = str(TARGET / f"wasm32-wasip2/job/{name}.wasm")
    subprocess.run([WASMGRID, "run", path], env=ENVIRONMENT, capture_output=True, check=False)
    return path


def resident_mib(pid: int) -> int:
    """Of a process and its children together."""
    own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) // 256
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return own + sum(resident_mib(int(child)) for child in children)


def once(*command: str | Path) -> Timed:
    peaks, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.05):
            with suppress(OSError):
                peaks.append(resident_mib(process.pid))

    started, pipe = time.perf_counter(), subprocess.PIPE
    process = subprocess.Popen(command, env=ENVIRONMENT, stdout=pipe, stderr=pipe, text=True)
    threading.Thread(target=watch).start()
    stdout, stderr = process.communicate()
    seconds = time.perf_counter() - started
    ended.set()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{stderr}")
    return Timed(seconds, stdout, stderr, max(peaks))


def median(runs: int, attempt: Callable[[], Timed]) -> Timed:
    """Each run starts with no output and nothing waiting to be written."""
    results = []
    for _ in range(runs):
        shutil.rmtree(OUTPUT, ignore_errors=True)
        os.sync()
        results.append(attempt())
    middle = statistics.median_low(result.seconds for result in results)
    return next(result for result in results if result.seconds == middle)


def timed(runs: int, *command: str | Path) -> Timed:
    return median(runs, lambda: once(*command))


def row(*cells: str | float) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)
