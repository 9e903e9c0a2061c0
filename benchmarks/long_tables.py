"""Time and peak memory of reading a long CSV table: a line for each reading, with its tag, stamp, value and quality.

    python benchmarks/long_tables.py
    python benchmarks/long_tables.py --forms local --rows 100000 1000000

Each step runs in a process of its own, so that each peak is its own. `init` writes the task that is then read with.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

BLOCK = 500_000
FORMS = {
    "scanned": "every tag each minute, with ISO stamps",
    "uneven": "each tag at random times, a minute apart on average, with ISO stamps in milliseconds",
    "local": "as uneven, with day-first stamps in whole seconds of local time",
}


def write(path: Path, rows: int, tags: int, form: str) -> None:
    rng, names = np.random.default_rng(0), pa.array([f"Unit{at // 20}.TT{100 + at}.PV" for at in range(tags)])
    schema = pa.schema([("Tag", pa.string()), ("Time", pa.string()), ("Value", pa.float64()), ("Quality", pa.string())])
    unit = "ms" if form == "uneven" else "s"
    with pyarrow.csv.CSVWriter(path, schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none")) as writer:
        for begin in range(0, rows, BLOCK):
            lines = np.arange(begin, min(begin + BLOCK, rows))
            tag = lines % tags if form == "scanned" else rng.integers(tags, size=len(lines))
            seconds = 1_713_000_000 + (lines // tags * 60.0 if form == "scanned" else lines * 60 / tags)
            stamps = pa.array((1000 * seconds).astype("datetime64[ms]").astype(f"datetime64[{unit}]"))
            text = pc.strftime(stamps, "%d.%m.%Y %H:%M:%S") if form == "local" else stamps.cast(pa.string())
            values = (50 + 10 * np.sin(seconds / (2000 + 37 * tag)) + rng.normal(0, 0.1, len(lines))).round(4)
            quality = pa.array(["Good", "Bad"]).take((rng.random(len(lines)) < 0.001).astype(np.int64))
            writer.write(pa.record_batch([names.take(tag), text, values, quality], schema=schema))


def propose(path: Path) -> Callable[[], Any]:
    from revive.pipelines.prepare import init

    flags = {"zone": "Europe/Berlin", "period": "1min", "date_order": "dmy"}
    return lambda: init(path, path.with_name("task.yaml"), flags)


def read(path: Path) -> Callable[[], Any]:
    import revive.logs.tables.assembly  # noqa: F401 (imports are not timed)
    from revive.logs.reading import read_logs
    from revive.task import read_task

    return lambda: read_logs(read_task(path.with_name("task.yaml")), path, {}, masking=True)


def measure(prepare: Callable[[Path], Callable[[], Any]], path: Path) -> tuple[float, float, float]:
    """Seconds, and the peak of memory in GB before and after."""
    work = prepare(path)
    before, begun = peak(), time.perf_counter()
    work()
    return time.perf_counter() - begun, before, peak()


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--tags", type=int, default=200)
    forms = "\n".join(f"{name}: {text}" for name, text in FORMS.items())
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS), help=forms)
    options = parser.parse_args()
    for form, rows in ((form, rows) for form in options.forms for rows in options.rows):
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
        ):
            pool.submit(write, path := Path(folder) / "long.csv", rows, options.tags, form).result()
            print(f"{form}, {rows:,} lines, {path.stat().st_size / 1e6:,.0f} MB", flush=True)
            for name, step in (("init", propose), ("reading", read)):
                seconds, before, after = pool.submit(measure, step, path).result()
                print(f"  {name}: {seconds:.1f} s, peak {after:.2f} GB, of which imports {before:.2f}", flush=True)


if __name__ == "__main__":
    main()
