"""The examples under `run`, on a cluster, with the store on MinIO, and with a slow store."""

import asyncio
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from timing import ENVIRONMENT, OUTPUT, SCRATCH, TARGET, WASMGRID, job, once, row, timed

INPUTS = {
    "wordcount": ["text"],
    "grep": ["logs"],
    "sort": ["records"],
    "aggregate": ["visits"],
    "join": ["visits", "pages"],
    "pagerank": ["edges"],
    "kmeans": ["points"],
}
LATENCY_SECONDS = 0.03


@contextmanager
def server(*command: str | Path, **variables: str) -> Iterator[subprocess.Popen[str]]:
    environment, silent = ENVIRONMENT | variables, subprocess.DEVNULL
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=silent, text=True
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def minio() -> Iterator[int]:
    data = SCRATCH / "minio"
    shutil.rmtree(data, ignore_errors=True)
    (data / "bucket").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    variables = dict.fromkeys(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"], "off")
    variables |= {"MINIO_ROOT_USER": "testkey", "MINIO_ROOT_PASSWORD": "testsecret"}
    with server(
        TARGET / "tools/bin/minio", "server", f"--address=127.0.0.1:{port}", data, **variables
    ):
        time.sleep(3)
        yield port
    shutil.rmtree(data)


def proxy(upstream: int, delay: float) -> int:
    """Returns a loopback port whose requests reach `upstream` that much later."""

    async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, wait: float) -> None:
        with suppress(OSError):
            while chunk := await source.read(4 << 20):
                if wait and chunk.startswith(
                    (b"GET /", b"PUT /", b"POST /", b"HEAD /", b"DELETE /")
                ):
                    await asyncio.sleep(wait)
                sink.write(chunk)
                await sink.drain()
        sink.close()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", upstream, limit=4 << 20)
        await asyncio.gather(pump(reader, far_writer, delay), pump(far_reader, writer, 0))

    async def serve() -> None:
        await (await asyncio.start_server(relay, sock=listener, limit=4 << 20)).serve_forever()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    return int(listener.getsockname()[1])


def on_cluster(runs: int, jobs: dict[str, list[str]], store: str, port: int) -> dict[str, float]:
    endpoint = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
    with ExitStack() as stack:
        start = (WASMGRID, "coordinator", "--store", store, "--listen", "127.0.0.1:0")
        coordinator = stack.enter_context(server(*start, **endpoint))
        assert coordinator.stdout
        address = ("--coordinator", coordinator.stdout.readline().strip())
        for _ in range(2):
            stack.enter_context(server(WASMGRID, "worker", "--slots", "1", *address, **endpoint))
        while len(once(WASMGRID, "workers", *address).stdout.splitlines()) < 3:
            time.sleep(0.1)
        submit = (WASMGRID, "submit", *address)
        return {name: timed(runs, *submit, *words).seconds for name, words in jobs.items()}


def run(runs: int, data: Path) -> None:
    jobs = {
        name: [job(name), f"--output={OUTPUT}", *(f"--input={data / own}" for own in inputs)]
        for name, inputs in INPUTS.items()
    }
    alone = {name: timed(runs, WASMGRID, "run", *words).seconds for name, words in jobs.items()}
    shared = on_cluster(runs, jobs, str(SCRATCH / "store"), 1)
    with minio() as port:
        remote = on_cluster(runs, jobs, "s3://bucket/store", port)
        row("Workload", "run, s", "Two workers", "With MinIO")
        for name, seconds in alone.items():
            row(name, seconds, shared[name], remote[name])
        heavy = {name: jobs[name] for name in ("sort", "pagerank")}
        near, far = (
            on_cluster(runs, heavy, "s3://bucket/store", proxy(port, delay))
            for delay in (0, LATENCY_SECONDS)
        )
    row("Workload", "Through a proxy, s", "With 30 ms added")
    for name in heavy:
        row(name, near[name], far[name])
