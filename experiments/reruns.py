"""How many reported intervals hold what a long, independent rerun shows.

python experiments/reruns.py RESULT.json...

The results are those of sweep and tune, for built-in workloads on this machine. Every winner whose
stock call is short enough meets stock again, in fresh processes that share nothing with that run.
"""

import math
import os
import sys
from collections import defaultdict
from statistics import fmean, median

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._measure.engine import Engine
from threadbench._measure.messages import Task, Turn
from threadbench._measure.turns import Side, TurnSchedule, measure_pair

PAIRS = int(os.environ.get("PAIRS", "6"))
LONGEST_CALL = 8.0

# For each workload, point and job: the rows that were reported, by their settings.
reported: dict[tuple, dict[tb.Settings, list[dict]]] = defaultdict(lambda: defaultdict(list))
for path in sys.argv[1:]:
    rows = {row["id"]: row for row in tb.load(path).rows}
    for row in rows.values():
        speedup = row["speedup"]
        if speedup and speedup["low"] and row["device"] == "cpu":
            job = "step" if row["phase"] == "backward" else row["phase"]
            place = row["workload"], tuple(row["params"].items()), job
            stock = rows[speedup["baseline"]]["seconds"]
            reported[place][tb.Settings(**row["settings"])].append(row | {"stock": stock})

cases = {
    (workload, params, job): [
        Side("", Task(dict(params), job, settings)) for settings in (tb.Settings(), *own)
    ]
    for (workload, params, job), own in reported.items()
    if min(max(row["stock"] for row in rows) for rows in own.values()) < LONGEST_CALL
}
for pair in range(PAIRS):
    for workload in dict.fromkeys(place[0] for place in cases):
        with Engine(resolve(workload), None, None) as engine:
            for place, sides in cases.items():
                if place[0] == workload:
                    measure_pair(engine, sides, pair, 1, TurnSchedule(Turn(0.3)))
                    for side in sides:
                        side.seconds = side.measurements[-1].call_seconds

held = []
for place, (stock, *others) in cases.items():
    for side in others:
        for row in reported[place][side.task.settings]:
            first, second = (
                [median(each.samples[row["phase"]]) for each in own.measurements]
                for own in (stock, side)
            )
            rerun = math.exp(fmean(math.log(a / b) for a, b in zip(first, second, strict=True)))
            said = row["speedup"]
            held.append(said["low"] <= rerun <= said["high"])
            print(
                f"{row['workload']} {row['phase']} batch={row['params'].get('batch')}:"
                f" {said['ratio']:.2f}× [{said['low']:.2f}, {said['high']:.2f}]"
                f" ({said['pairs']}), rerun {rerun:.2f}×{'' if held[-1] else '  MISSED'}"
            )
print(f"{sum(held)} of {len(held)} intervals hold the value of {PAIRS} further pairs")
