"""YDF's default model, and its `analyze` page: ydf_report.py train|analyze MODEL DATA TARGET_OR_PAGE [TASK CODES]."""

import json
import sys
import time

import pandas as pd
import ydf

job, folder, data, last, *rest = sys.argv[1:]
ydf.verbose(0)
rows = pd.read_csv(data)
if job == "train":
    task = ydf.Task.REGRESSION if rest[0] == "regression" else ydf.Task.CLASSIFICATION
    codes = [(name, ydf.Semantic.CATEGORICAL) for name in rest[1].split(",") if name]
    learner = ydf.GradientBoostedTreesLearner(label=last, task=task, features=codes, include_all_columns=True)
    learner.train(rows).save(folder)
else:
    model, start = ydf.load_model(folder), time.perf_counter()
    model.analyze(rows).to_file(last)
    print(json.dumps({"seconds": time.perf_counter() - start}))
