import numpy as np
import pytest
from made_up import houses
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from broadloom.runtime import devices
from broadloom.sklearn import Classifier, Regressor

CHEAP = {"model": "linear", "epochs": 10, "batch_size": 32, "split": "none"}


@pytest.fixture
def frame():
    rows = houses(300).to_pandas()
    rows.loc[::11, ["area", "city"]] = None
    return rows


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_estimator_checks(kind):
    results = check_estimator(kind(**CHEAP))
    assert sum(result["status"] == "passed" for result in results) > 40


def test_a_search_in_two_processes_on_strings_and_blanks(frame):
    pipeline = make_pipeline(FunctionTransformer(), Classifier(**CHEAP))
    search = GridSearchCV(pipeline, {"classifier__learning_rate": [1e-5, 0.5]}, cv=2, n_jobs=2, error_score="raise")
    search.fit(frame.drop(columns=["sold", "price"]), frame["sold"])
    assert search.best_params_ == {"classifier__learning_rate": 0.5}
    assert search.best_score_ > 0.8


@pytest.mark.parametrize("options", [CHEAP, {"effort": "fast"}], ids=["linear", "auto"])
def test_folds_share_their_compilations(frame, options):
    x, y = frame[["area", "rooms", "city"]], frame["price"]
    Regressor(**options).fit(x[:200], y[:200])
    before = devices._compile.cache_info().misses
    assert cross_val_score(Regressor(**options), x, y, cv=3).min() > 0.6
    assert devices._compile.cache_info().misses == before


def test_labels_that_a_file_would_merge_or_blank_stay_classes():
    labels = np.repeat(["a", "A", "NA", "?"], 20)
    x = np.array([[f"v{i // 20}", 1.5] for i in range(80)], object)
    fitted = Classifier(**CHEAP).fit(x, labels)
    assert fitted.classes_.tolist() == fitted.model_.classes == ["?", "A", "NA", "a"]
    assert fitted.predict(x).tolist() == labels.tolist()


def test_a_weight_column_and_a_column_named_like_the_target(frame):
    x = frame[["area", "rooms", "city"]].rename(columns={"rooms": "price"}).assign(weight=np.arange(300) % 2)
    fitted = Regressor(weight="weight", **CHEAP).fit(x, frame["price"].where(x["weight"] > 0, 0))
    assert fitted.score(x, frame["price"]) > 0.6
