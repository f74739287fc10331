"""Measures the peak memory of jobs whose rows, tensors or states are large.

    python benchmarks/memory.py [CASE...] [--v1] [--scale X] [--library NAME]

Each case runs in a process of its own, on Beam's embedded runner, and checks its result. Rows come
from a generator and are never stored, so the peak is that of the imports and of the library. The
exit status is 1 if a case fails or passes 1.5 GiB. A process that passes 4 GiB is stopped.
"""

import argparse
import importlib
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import threading
import time

LIMIT_MIB = 1536
STOP_MIB = 4096


def peak_mib() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)


def stop_if_too_large() -> None:
    while peak_mib() < STOP_MIB:
        time.sleep(0.05)
    print(f"Stopped at {peak_mib()} MiB", file=sys.stderr, flush=True)
    os._exit(1)


def measure(args: argparse.Namespace) -> int:
    """Runs one case in this process."""
    from bench import Bench

    cases = importlib.import_module("memory_cases").CASES
    threading.Thread(target=stop_if_too_large, daemon=True).start()
    bench = Bench(args.library, pathlib.Path(args.folder), args.v1, args.scale, 0, None)
    imports, started = peak_mib(), time.process_time()
    cases[args.cases[0]](bench)
    seconds = round(time.process_time() - started, 1)
    figures = {"imports_mib": imports, "peak_mib": peak_mib(), "cpu_seconds": seconds}
    print(json.dumps({"case": args.cases[0], "scale": args.scale, **figures}), flush=True)
    return int(peak_mib() > LIMIT_MIB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--v1", action="store_true")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--library", default="tft_compat")
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.folder:
        return measure(args)
    options = [
        "--scale",
        str(args.scale),
        "--library",
        args.library,
        *(["--v1"] if args.v1 else []),
    ]
    failed = []
    for case in args.cases or importlib.import_module("memory_cases").CASES:
        with tempfile.TemporaryDirectory() as folder:
            if subprocess.call([sys.executable, __file__, case, "--folder", folder, *options]):
                failed.append(case)
    if failed:
        print(f"Failed, or over {LIMIT_MIB} MiB: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
