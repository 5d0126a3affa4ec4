"""Times wasmgrid, and prints tables in Markdown."""

import argparse
import subprocess
from pathlib import Path

import cluster
import formats
import operators
from timing import SCRATCH, WASMGRID, job, row, timed

SECTIONS = {
    "operators": operators.__doc__,
    "formats": formats.__doc__,
    "model": "Loops, data larger than memory, and a wide shuffle.",
    "scheduler": "The scheduler alone, with 10,000 simulated workers.",
    "cluster": f"{cluster.__doc__} Needs --data.",
}


def model(runs: int) -> None:
    scenarios, actions = job("test_model"), job("many_actions")
    cases = {
        "iterate, 1 MB of state, 100 rounds": f"{scenarios} -- iterate 100 1000000",
        "iterate, 1 MB of state, 1,000 rounds": f"{scenarios} -- iterate 1000 1000000",
        "1,000 actions in a plain loop": f"{actions} -- 1000",
        "group and join one key of 1 GB": f"{scenarios} --memory 64MiB -- one_key 10500000",
        "shuffle 1 GB, 1,000 by 1,000": f"{scenarios} -- wide_shuffle 1000 1000 10500000",
    }
    row("Case", "Seconds", "Peak MiB", "Shuffled")
    for name, words in cases.items():
        result = timed(runs, WASMGRID, "run", "--slots", "2", *words.split())
        shuffled = result.stderr.partition("  shuffled ")[2].partition("\n")[0]
        row(name, result.seconds, result.peak_mib, shuffled)


def main() -> None:
    epilog = "\n".join(f"{name:10} {purpose}" for name, purpose in SECTIONS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench", epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help="default: all that need no --data")
    parser.add_argument("--runs", type=int, default=3, help="how many to take the median of")
    parser.add_argument("--data", type=Path, help="holds text/, records/ and the other inputs")
    options = parser.parse_args()
    SCRATCH.mkdir(exist_ok=True)
    for section in options.sections or list(SECTIONS)[:-1]:
        match section:
            case "operators":
                operators.run(options.runs)
            case "formats":
                formats.run(options.runs)
            case "model":
                model(options.runs)
            case "scheduler":
                subprocess.run(
                    ["cargo", "bench", "-qp", "wasmgrid", "--bench=scheduler"], check=True
                )
            case "cluster" if options.data:
                cluster.run(options.runs, options.data.absolute())
            case _:
                parser.error(f"`{section}` is not a section, or needs --data")


main()
