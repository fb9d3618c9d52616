"""Run `broadloom train` with these arguments, then print the rows a second between its validations.

That covers shuffling, reading cached rows and the steps themselves, and leaves out compilation. Where a follower
trains beside the validated member, only the follower's rows count: it is the one that is saved.
"""

import json
import sys
import time

from broadloom.cli import main
from broadloom.training.strategy import LocalStrategy

run_epoch, spans = LocalStrategy.run_epoch, []


def timed_epoch(strategy, executor, members, *rest):
    steps, start = members[-1].result.steps, time.perf_counter()
    for progress in run_epoch(strategy, executor, members, *rest):
        spans.append(((members[-1].result.steps - steps) * executor.batch_size, time.perf_counter() - start))
        steps, start = members[-1].result.steps, time.perf_counter()
        yield progress


LocalStrategy.run_epoch = timed_epoch
status = main(["train", *sys.argv[1:]])
rows, seconds = map(sum, zip(*spans[len(spans) // 10 :], strict=True))
print(json.dumps({"rate": rows / seconds}))
sys.exit(status)
