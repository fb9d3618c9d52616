import pickle

import numpy as np
import pytest
from made_up import houses
from scipy import sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator

import broadloom as bl
from broadloom.runtime import devices
from broadloom.sklearn import Classifier, Regressor

CHEAP = {"model": "linear", "epochs": 10, "batch_size": 32, "split": "none"}
THOROUGH = {"model": "linear", "epochs": 200, "split": "none"}


@pytest.fixture
def frame():
    rows = houses(300).to_pandas()
    rows.loc[::11, ["area", "city"]] = None
    return rows


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_estimator_checks(kind):
    results = check_estimator(kind(**CHEAP))
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_default_model_learns_and_predicts_each_row_alike_in_any_batch(kind):
    chosen = {"check_classifiers_train", "check_regressors_train", "check_class_weight_classifiers"}
    chosen |= {"check_methods_subset_invariance", "check_methods_sample_order_invariance", "check_dict_unchanged"}
    checks = {check.func.__name__: check for _, check in estimator_checks_generator(kind())}
    assert len(chosen & checks.keys()) >= 4
    for name in sorted(chosen & checks.keys()):
        checks[name](kind(effort="fast"))


def test_a_search_in_two_processes_on_strings_and_missing_values(frame):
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


@pytest.mark.parametrize("as_array", [False, True], ids=["frame", "array"])
def test_predict_does_not_need_the_weight_column(frame, as_array):
    x = frame[["area", "rooms"]].assign(w=1 + np.arange(300) % 3)[["area", "w", "rooms"]]
    full, without, other = x, x.drop(columns="w"), x.drop(columns=["w", "area"])
    if as_array:
        full, without, other = full.to_numpy(), without.to_numpy(), other.to_numpy()
    fitted = Regressor(weight="x1" if as_array else "w", **CHEAP).fit(full, frame["price"])
    np.testing.assert_array_equal(fitted.predict(without), fitted.predict(full))
    with pytest.raises(ValueError, match="feature"):
        fitted.predict(other)
    with pytest.raises(bl.BroadloomError, match="sample_weight"):
        fitted.fit(full, frame["price"], sample_weight=np.ones(300))


def test_sample_weights_give_the_weighted_least_squares_line():
    rng = np.random.default_rng(0)
    x, heavy = rng.normal(size=(400, 1)), np.arange(400) % 2 == 0
    y, weights = np.where(heavy, 3 * x[:, 0] + 2, -x[:, 0]), np.where(heavy, 9, 1)
    expected = LinearRegression().fit(x, y, sample_weight=weights).predict(x)
    np.testing.assert_allclose(Regressor(**THOROUGH).fit(x, y, sample_weight=weights).predict(x), expected, atol=0.1)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 9}])
def test_class_weight_moves_probabilities_as_in_scikit_learn(class_weight):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2))
    y = (x[:, 0] + rng.logistic(size=600) > 2).astype(float)
    expected = LogisticRegression(C=1e6, class_weight=class_weight).fit(x, y).predict_proba(x)
    found = Classifier(class_weight=class_weight, **THOROUGH).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(found, expected, atol=0.03)


def test_class_weights_name_float_labels_by_whole_numbers(frame):
    x, y = frame[["area", "rooms"]], (frame["sold"] == "yes").astype(float)
    by_estimator = Classifier(class_weights={0: 1, 1: 9}, **CHEAP).fit(x, y).model_
    by_train = bl.train(x.assign(y=y), "y", class_weights={0.0: 1, 1.0: 9}, **CHEAP)
    for model in (by_estimator, by_train):
        negative, positive = model.predictor.task.class_weights
        assert positive / negative == pytest.approx(9)


def test_random_state_overrides_the_seed(frame):
    def predictions(**seeds):
        x = frame[["area", "rooms"]]
        return Regressor(**seeds, **CHEAP).fit(x, frame["price"]).predict(x).tolist()

    assert predictions(random_state=3, seed=1) == predictions(seed=3) != predictions(seed=1)
    drawn = [predictions(random_state=np.random.RandomState(state)) for state in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_importances_follow_a_linear_target_and_select_its_columns():
    x = np.random.default_rng(0).normal(size=(1500, 4))
    x[:, 2] = 1  # a constant column is left out of the model
    selector = SelectFromModel(Regressor(**CHEAP), threshold=0.1).fit(x, x @ [0, 3, 0, -1])
    np.testing.assert_allclose(selector.estimator_.feature_importances_, [0, 0.75, 0, 0.25], atol=0.03)
    assert selector.get_support().tolist() == [False, True, False, True]


def test_a_pickled_estimator_has_its_importances_but_no_rows(frame):
    x = frame[["area", "city"]].assign(name=[f"person-{i}" for i in range(300)])
    fitted = Regressor(**CHEAP).fit(x, frame["price"])
    pickled = pickle.dumps(fitted)
    assert b"person-17" not in pickled
    assert pickle.loads(pickled).feature_importances_.tolist() == fitted.feature_importances_.tolist()


def test_a_sparse_matrix_counts_as_its_dense_form_up_to_a_limit():
    x = sparse.random_array((100, 5), density=0.3, format="csr", rng=0)
    y = x @ np.arange(5.0)
    expected = Regressor(**CHEAP).fit(x.toarray(), y).predict(x.toarray())
    np.testing.assert_array_equal(Regressor(**CHEAP).fit(x, y).predict(x), expected)
    with pytest.raises(bl.BroadloomError, match="100,000,000 cells"):
        Regressor(**CHEAP).fit(sparse.coo_array((10**7, 10**4)), y)
