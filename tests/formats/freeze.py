"""Write this format version's files, from made-up rows: PYTHONPATH=tests python tests/formats/freeze.py.

Run it once for each new version. It only adds what the version's folder lacks, so frozen files never change.
"""

import contextlib
import json
from pathlib import Path

from formats import scenes
from made_up import houses, outputs

import broadloom as bl
from broadloom import storage
from broadloom.training import checkpoint

SPEC = """\
version = 1
target = "price"
epochs = 6
hidden = [8]
batch_norm = true
dropout = 0.1
l1 = 0.001
wide = [
    {numeric = "area", scale = "log"},
    {crossed = [{vocabulary = "city", oov_buckets = 2}, {bucketized = "area", boundaries = [80, 120]}], buckets = 40},
    {date_part = "listed", part = "weekday"},
]
deep = [
    {numeric = "area"},
    {date = "listed"},
    {indicator = {identity = "rooms", buckets = 7}},
    {embedding = {weighted = {hashed = "city", buckets = 20}, weights = "rooms"}, dim = 2, combiner = "sum"},
    {shared_embedding = [{vocabulary = "tags", separator = "|"}, {vocabulary = "sold"}], dim = 3},
]

[columns.rooms]
kind = "number"
"""


def halt(entry):
    if entry["epoch"] == 4:
        raise SystemExit


def finished_default_run(folder):
    (folder / "auto.toml").write_text('version = 1\ntarget = "price"\neffort = "fast"\nhidden = [3]\n')
    model = bl.train(folder / "train.csv", spec=folder / "auto.toml", checkpoint_dir=folder / "auto")
    (folder / "auto/lock").unlink(missing_ok=True)
    (folder / "auto/expected.json").write_text(json.dumps(outputs(model, folder / "rows.csv").tolist()))


def freeze_scene(scene, folder):
    folder.mkdir()
    table, models = scene()
    table.write_csv(folder / "train.csv")
    table.head(6).write_csv(folder / "rows.csv")
    expected = {}
    for name, options in models.items():
        model = bl.train(folder / "train.csv", **options)
        model.save(folder / f"{name}.blm")
        expected[name] = scenes.outputs(model, folder / "rows.csv")
    (folder / "expected.json").write_text(json.dumps(expected))


def freeze_houses(folder):
    folder.mkdir()
    train, rows = folder / "train.csv", folder / "rows.csv"
    houses(200).write_csv(train)
    rows.write_text(
        houses(8, seed=1).write_csv() + "80,9,Ely,,cellar|pool,no,1\n,,,,,,\n120,1,york,2031-02-28,,yes,1\n"
    )
    (folder / "spec.toml").write_text(SPEC)
    layers = [bl.nn.Dense(6, "gelu"), bl.nn.LayerNorm(), bl.nn.Dense(4, "softmax")]
    models = {
        "columns": bl.train(train, spec=folder / "spec.toml"),
        "auto_price": bl.train(train, "price", effort="fast", hidden=[6], categorical=["area"]),
        "auto_sold": bl.train(train, "sold", effort="fast", hidden=[6], threshold=0.4),
        "sequential": bl.train(train, "city", model=bl.nn.Sequential(layers), epochs=5),
    }
    models["warm"] = bl.train(
        houses(99, seed=3).with_columns(city=houses(99)["city"].replace("York", "Ely")),
        warm_start=models["auto_price"],
        epochs=2,
    )
    for name, model in models.items():
        model.save(folder / f"{name}.blm")
    (folder / "expected.json").write_text(
        json.dumps({name: outputs(model, rows).tolist() for name, model in models.items()})
    )
    finished_default_run(folder)
    checkpoint._SECONDS_BETWEEN_SAVES = checkpoint._TRAINING_PER_SAVING = 0
    with contextlib.suppress(SystemExit):
        bl.train(train, spec=folder / "spec.toml", checkpoint_dir=folder, callbacks=[halt])
    (folder / "lock").unlink(missing_ok=True)


def main():
    folder = Path(__file__).with_name(f"v{storage.VERSION}")
    if not folder.exists():
        freeze_houses(folder)
    for name, scene in scenes.SCENES.items():
        if not (folder / name).exists():
            freeze_scene(scene, folder / name)


if __name__ == "__main__":
    main()
