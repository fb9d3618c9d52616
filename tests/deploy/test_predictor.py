from dataclasses import replace

import numpy as np
from made_up import houses

import broadloom as bl
from broadloom import predictor


def test_rows_alone_in_batches_and_compiled_agree(default_classifier, tmp_path, monkeypatch):
    default_classifier.save(tmp_path / "model.blm")
    model, rows = bl.load(tmp_path / "model.blm"), houses(1500, 3)
    expected = model.predict_proba(rows)
    alone = [model.predict_proba(row)[0] for row in rows.head(20).to_dicts()]
    np.testing.assert_allclose(alone, expected[:20], atol=1e-6)
    monkeypatch.setattr(predictor, "_WORTH_COMPILING", 0)
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-5)


def test_the_answer_is_the_weighted_mean_whichever_members_are_stacked(default_classifier):
    whole, rows = default_classifier.predictor, houses(100, 3)
    first, second, third = whole.members[:3]
    apart = replace(second, tables={name: table + 0.5 for name, table in second.tables.items()}, weight=0.3)
    members = [replace(first, weight=0.6), apart, replace(third, weight=0.1)]

    def answers(members, rows):
        return replace(default_classifier, predictor=replace(whole, members=members, temperature=1)).answers(rows)

    expected = sum(member.weight * answers([replace(member, weight=1)], rows) for member in members)
    np.testing.assert_allclose(answers(members, rows), expected, atol=1e-6)
    np.testing.assert_allclose(answers(members, rows[:5]), expected[:5], atol=1e-6)


def test_members_share_their_statistics_after_loading(default_classifier, tmp_path):
    default_classifier.save(tmp_path / "model.blm")
    first, *others = bl.load(tmp_path / "model.blm").predictor.members
    fixed = [name for name in first.tables if name.startswith("fixed")]
    assert fixed and others
    assert all(member.tables[name] is first.tables[name] for member in others for name in fixed)
