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


def test_members_share_their_statistics_after_loading(default_classifier, tmp_path):
    default_classifier.save(tmp_path / "model.blm")
    first, *others = bl.load(tmp_path / "model.blm").predictor.members
    fixed = [name for name in first.tables if name.startswith("fixed")]
    assert fixed and others
    assert all(member.tables[name] is first.tables[name] for member in others for name in fixed)
