"""Run `broadloom train` with these arguments, then print the rows a second between its validations.

That covers shuffling, reading cached rows and the steps themselves, and leaves out compilation. Where a twin
trains beside the validated member, only the twin's rows count: it is the one that is saved.
"""

import json
import sys
import time

from broadloom.cli import main
from broadloom.training.strategy import LocalStrategy

visits, spans = LocalStrategy.visits, []


def timed_visits(supply, engine, trainees, *rest):
    steps, start = trainees[-1].result.steps, time.perf_counter()
    for visit in visits(supply, engine, trainees, *rest):
        spans.append(((trainees[-1].result.steps - steps) * engine.batch, time.perf_counter() - start))
        steps, start = trainees[-1].result.steps, time.perf_counter()
        yield visit


LocalStrategy.visits = timed_visits
status = main(["train", *sys.argv[1:]])
rows, seconds = map(sum, zip(*spans[len(spans) // 10 :], strict=True))
print(json.dumps({"rate": rows / seconds}))
sys.exit(status)
