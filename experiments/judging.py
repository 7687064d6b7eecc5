"""How often compare cries wolf, and how many planted slowdowns it finds, beside two other judges.

python experiments/judging.py identical    # 300 rows of the same code
python experiments/judging.py planted      # 15 rows do 10% more work, and 15 do 20% more
python experiments/judging.py rivals       # the same work by the 5% minimum rule, and by pyperf
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterable
from time import perf_counter

import threadbench as tb

ROWS = 300
HERE = os.path.abspath(__file__)


def planted(row: int) -> int:
    """The percent of extra work. It falls on every kind of row."""
    return {0: 10, 10: 20}.get(row % 20, 0)


@tb.workload
def work(row: int = 0, slower: bool = False) -> Callable[[], None]:
    """About a millisecond of one of three kinds, in 10 parts so that more can be added exactly."""
    import numpy as np

    rng = np.random.default_rng(row)
    numbers, matrix = rng.random(14_000 + 10 * row), rng.random((120 + row % 16,) * 2)
    part = (
        lambda: sum(n * n for n in range(1500 + row)),
        lambda: np.sort(numbers),
        lambda: matrix @ matrix,
    )[row % 3]
    parts = range(10 + (planted(row) // 10 if slower else 0))

    def call() -> None:
        for _ in parts:
            part()

    return call


def tally(
    name: str, flagged: dict[int, str], rows: Iterable[int], slower: bool, took: float
) -> None:
    groups: dict[int, list[int]] = {}
    for row in rows:
        groups.setdefault(planted(row) if slower else 0, []).append(row)
    parts = [
        f"{sum(flagged.get(row) == 'slower' for row in own)} of {len(own)} found at {percent}%"
        if percent
        else f"{sum(row in flagged for row in own)} of {len(own)} unchanged rows flagged"
        for percent, own in sorted(groups.items())
    ]
    print(f"{name}: {'; '.join(parts)}; {took:.0f} s", flush=True)


def ours(slower: bool) -> None:
    started = perf_counter()
    result = tb.compare(
        f"{HERE}:work",
        params={"row": range(int(os.environ.get("ROWS", ROWS)))},
        b={"slower": slower},
        seed=int(os.environ.get("SEED", "0")),
        out=os.environ.get("OUT"),
    )
    flagged, judged = {}, [row for row in result.rows if row["speedup"]]
    for row in judged:
        for speedup in (row["metrics"]["peak_memory"]["speedup"], row["speedup"]):
            if speedup["verdict"] in ("faster", "slower"):
                flagged[row["params"]["row"]] = speedup["verdict"]
    tally("compare", flagged, range(len(judged)), slower, perf_counter() - started)
    print(repr(result).splitlines()[0])


def minimum_rule() -> None:
    """One whole side and then the other; a row is flagged if its best times differ by 5%."""
    started = perf_counter()
    first, second = (
        json.loads(subprocess.check_output([sys.executable, HERE, "minima", side])) for side in "ab"
    )
    flagged = {
        row: "slower" if b > a else "faster"
        for row, (a, b) in enumerate(zip(first, second, strict=True))
        if max(a, b) > 1.05 * min(a, b)
    }
    tally("5% minimum rule", flagged, range(ROWS), True, perf_counter() - started)


def with_pyperf() -> None:
    """pyperf's --fast (10 processes a row and side), on 30 rows: 6 planted and 24 not."""
    rows = [*range(0, 60, 10), *[row for row in range(30) if not planted(row)][:24]]
    started, pyperf = perf_counter(), [sys.executable, "-m", "pyperf"]
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/a.json", f"{folder}/b.json"]
        for slower, file in enumerate(files):
            for row in rows:
                setup = f"import runpy; call = runpy.run_path({HERE!r})['work']({row}, {slower})"
                options = [
                    "--fast",
                    "--quiet",
                    "--copy-env",
                    f"--name=row{row}",
                    f"--append={file}",
                ]
                subprocess.run(
                    [*pyperf, "timeit", *options, "-s", setup, "call()"],
                    check=True,
                    capture_output=True,
                )
        took = perf_counter() - started
        for options in ([], ["--min-speed=5"]):
            said = subprocess.check_output([*pyperf, "compare_to", *options, *files], text=True)
            found = re.findall(r"^row(\d+): .* (slower|faster)$", said, re.MULTILINE)
            flagged = {int(row): word for row, word in found}
            tally(" ".join(["pyperf compare_to", *options]), flagged, rows, True, took)


if __name__ == "__main__":
    if sys.argv[1] == "minima":
        calls = (work(row, sys.argv[2] == "b") for row in range(ROWS))
        print(json.dumps([min(timeit.repeat(call, number=10, repeat=5)) for call in calls]))
    elif sys.argv[1] == "rivals":
        minimum_rule()
        with_pyperf()
    else:
        ours(sys.argv[1] == "planted")
