"""Predict a baby's weight: compare three models on a sample, then train the best one on all rows.

    python examples/babyweight.py FOLDER

FOLDER holds train.csv (or .csv.gz) and eval.csv, without headers: US births from the CDC's NCHS, as prepared for the
babyweight labs of https://github.com/GoogleCloudPlatform/training-data-analyst. A plot goes to the current folder.
"""

import sys
from pathlib import Path

import broadloom as bl

NAMES = ["weight_pounds", "is_male", "mother_age", "plurality", "gestation_weeks", "key"]


def architectures():
    age, weeks = bl.numeric("mother_age"), bl.numeric("gestation_weeks")
    sex, plurality = bl.vocabulary("is_male"), bl.vocabulary("plurality")
    age_buckets, week_buckets = bl.bucketized(age, range(15, 45, 3)), bl.bucketized(weeks, range(17, 47))
    plain = [age, weeks, bl.indicator(sex), bl.indicator(plurality)]
    cross = bl.crossed([plurality, week_buckets], buckets=2000)
    return {
        "linear": bl.Linear(plain),
        "dnn": bl.DNN(plain, hidden=[64, 32]),
        "wide and deep": bl.WideDeep(
            wide=[sex, plurality, age_buckets, week_buckets, cross],
            deep=[*plain, bl.embedding(cross, dim=3)],
            hidden=[64, 32],
        ),
    }


def main(folder):
    # Each birth stands in two rows that share a key, so whole keys are held out.
    options = {"target": "weight_pounds", "names": NAMES, "group_column": "key"}
    errors = {}
    for name, architecture in architectures().items():
        model = bl.train(folder / "train.csv*", model=architecture, sample=5000, **options)
        errors[name] = model.validation.metrics["rmse"]
        print(f"{name:14} validation RMSE on a sample: {errors[name]:.3f} pounds")

    best = min(errors, key=errors.get)
    model = bl.train(folder / "train.csv*", model=architectures()[best], **options)
    scores = model.evaluate(folder / "eval.csv")
    print(f"{best} on all {model.record.rows:,} rows: test RMSE {scores.metrics['rmse']:.3f} pounds")
    print(f"always the mean: test RMSE {scores.baseline['rmse']:.3f} pounds")
    bl.plots.history(model, "rmse").savefig("babyweight_rmse.png")

    for plurality in ("Single(1)", "Twins(2)"):
        birth = {"is_male": "True", "mother_age": 30, "plurality": plurality, "gestation_weeks": 38}
        print(f"a boy at 38 weeks, {plurality}: {model.predict(birth)[0]:.1f} pounds")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
