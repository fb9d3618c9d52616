from dataclasses import replace

import numpy as np
import polars as pl
from made_up import houses

import broadloom as bl
from broadloom import tables
from broadloom.columns import FrameInputs
from broadloom.columns.one_row import OneRow
from broadloom.columns.target_encoding import ExactCross
from broadloom.prediction import predictor


def test_rows_alone_in_batches_and_compiled_agree(default_classifier, tmp_path, monkeypatch):
    default_classifier.save(tmp_path / "model.blm")
    model, rows = bl.load(tmp_path / "model.blm"), houses(1500, 3)
    expected = model.predict_proba(rows)
    alone = [model.predict_proba(row)[0] for row in rows.head(20).to_dicts()]
    np.testing.assert_allclose(alone, expected[:20], atol=1e-6)
    monkeypatch.setattr(predictor, "_WORTH_COMPILING", 0)
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-5)


def test_one_row_as_scalars_is_encoded_as_in_a_frame(rich):
    area, city, zone = bl.bucketized("area", [80, 120]), bl.vocabulary("city", oov_buckets=3), bl.vocabulary("zone")
    listed = [bl.vocabulary("agent"), bl.bucketized("area", quantiles=500)]
    wide = [area, city, bl.hashed("agent", 50), bl.crossed([area, city, "agent"], 500), bl.identity("rooms", 5)]
    wide += [bl.date_part("listed", "day"), ExactCross((area, zone)), ExactCross(tuple(listed))]
    deep = [bl.numeric("area", "log"), *bl.date("listed"), zone]
    features = bl.fit_columns([*deep, *wide], rich[:400])
    rows = pl.concat([rich[380:440], rich.clear(1), rich[:1].with_columns(city=pl.lit("Oslo"), area=80.0)]).to_dicts()
    (frame,) = tables.read(tables.open_table(rows), features.schema)
    expected = features.encoder.encode(FrameInputs(frame))
    for i, row in enumerate(rows):
        for name, found in features.encoder.encode(OneRow(tables.read_rows([row], features.schema))).items():
            np.testing.assert_allclose(found, expected[name][i : i + 1], rtol=1e-6, strict=True)


def test_the_answer_is_the_weighted_mean_whichever_members_are_stacked(default_classifier):
    whole, rows = default_classifier.predictor, houses(100, 3)
    first, second, third = whole.members[0], whole.members[0], whole.members[1]
    apart = replace(
        second, lookup_tables={name: table + 0.5 for name, table in second.lookup_tables.items()}, weight=0.3
    )
    members = [replace(first, weight=0.6), apart, replace(third, weight=0.1)]

    def answers(members, rows):
        return replace(default_classifier, predictor=replace(whole, members=members, temperature=1)).predict_proba(rows)

    expected = sum(member.weight * answers([replace(member, weight=1)], rows) for member in members)
    np.testing.assert_allclose(answers(members, rows), expected, atol=1e-6)
    np.testing.assert_allclose(answers(members, rows[:5]), expected[:5], atol=1e-6)


def test_members_share_their_statistics_after_loading(default_classifier, tmp_path):
    default_classifier.save(tmp_path / "model.blm")
    first, *others = bl.load(tmp_path / "model.blm").predictor.members
    fixed = [name for name in first.lookup_tables if name.startswith("fixed")]
    assert fixed and others
    assert all(member.lookup_tables[name] is first.lookup_tables[name] for member in others for name in fixed)
