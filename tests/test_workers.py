import os
import pathlib
import subprocess
import sys

import tensorflow as tf


def test_worker_processes_give_the_same_bytes_and_exit_cleanly(tmp_path):
    scratch = tmp_path / "system_temp"
    scratch.mkdir()
    script = pathlib.Path(__file__).with_name("on_workers.py")
    subprocess.run(
        [sys.executable, script, tmp_path], check=True, env=os.environ | {"TMPDIR": str(scratch)}
    )

    def records(name):
        paths = list(map(str, tmp_path.glob(f"{name}-*")))
        return sorted(next(iter(tf.data.TFRecordDataset(paths).batch(10**6))).numpy())

    assert len(records("one")) == 20_000
    assert records("v2") == records("v1") == records("one")
    # Beam leaves its own empty folders there.
    assert [path for path in scratch.rglob("*") if path.is_file()] == []
