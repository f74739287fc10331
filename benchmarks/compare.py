"""Prints a table of this library's times beside tensorflow-transform's, which must be installed.

    python benchmarks/compare.py [WORKLOAD... | features] [the options of run.py]

Each program gets a process of its own. The machine should be otherwise idle.
"""

import itertools
import json
import pathlib
import subprocess
import sys
from typing import Any

DEFAULT = ["tiny", "census", "dicts", "wide", "clicks", "text", "per-key", "serve", "million"]


def measure(library: str, workload: str, options: list[str]) -> list[dict[str, Any]]:
    script = pathlib.Path(__file__).with_name("run.py")
    command = [sys.executable, str(script), library, workload, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\n{library} failed on {workload}")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def main() -> None:
    workloads = list(itertools.takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
    options = sys.argv[1 + len(workloads) :]
    print("| Workload | tft_compat | tf.Transform | Ratio | Peak MiB |\n|---|---|---|---|---|")
    for workload in workloads or DEFAULT:
        runs = [measure(name, workload, options) for name in ("tft_compat", "tensorflow_transform")]
        for ours, peer in zip(*runs, strict=True):
            a, b = ours["seconds"], peer["seconds"]
            memory = f"{ours['peak_mib']} / {peer['peak_mib']}"
            print(
                f"| {ours['workload']} | {a:.3g} s | {b:.3g} s | {b / a:.1f}x | {memory} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
