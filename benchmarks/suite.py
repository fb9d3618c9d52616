"""The default model beside CatBoost and LightGBM: python benchmarks/suite.py DATA RESULTS.json [--plot FILE].

DATA holds suite/, and perhaps labs/walmart/. Each run is a new process with an empty compilation cache. Runs that are
in RESULTS.json are not repeated, so an interrupted comparison carries on.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import geometric_mean, mean

from harness import HERE, peer_python, print_table, timed

EFFORTS, PEERS = ("fast", "normal", "best"), ("catboost", "lightgbm")
WALMART = {"target": "Weekly_Sales", "task": "regression", "categorical": ["Store", "Dept"]}
FORECAST = {"loss": "mae", "time_column": "Date"}


def fit_and_score(train, test, options):
    """The seconds cover reading, encoding, compiling and training. As for the peers, imports come before."""
    first = time.perf_counter()
    import broadloom.api
    import broadloom.auto.learner
    import broadloom.model.assembly
    import broadloom.training.fit

    start = time.perf_counter()
    model = broadloom.api.train(train, progress=False, **json.loads(options))
    print(
        json.dumps({"seconds": time.perf_counter() - start, "imports": start - first, **model.evaluate(test).metrics})
    )


def measure(method, seed, train, test, about):
    if method in EFFORTS:
        options = json.dumps(about | {"effort": method, "seed": seed})
        return timed(sys.executable, __file__, "--child", train, test, options).result
    return timed(peer_python("trees"), HERE / "peers/trees.py", method, train, test, json.dumps(about)).result


def tables(data):
    """For each table: its files, what to tell a model about it, and the methods to compare."""
    found = {}
    for name, about in json.loads((data / "suite/suite.json").read_text()).items():
        files = (data / "suite" / name / f"{part}.csv.gz" for part in ("train", "test"))
        found[name] = (*files, {key: about[key] for key in WALMART}, PEERS + EFFORTS)
    if (data / "labs/walmart").exists():
        files = (data / f"labs/walmart/joined_{part}.csv.gz" for part in ("train", "test"))
        found["walmart"] = (*files, WALMART | FORECAST, ("lightgbm-l1", "normal"))
    return found


def error(run):
    """1 - AUC for two classes, log-loss for more, and RMSE for a number."""
    return run["rmse"] if "rmse" in run else run["log_loss"] if run.get("auc") is None else 1 - run["auc"]


def seconds(run):
    return run["seconds"]


def ratios(results, method, figure):
    """By table, the mean over seeds as a multiple of CatBoost's."""
    runs = {name: own for name, own in results.items() if method in own and "catboost" in own}
    return {name: mean(map(figure, own[method])) / figure(own["catboost"][0]) for name, own in runs.items()}


def report(results):
    methods = [method for method in (*EFFORTS, "lightgbm") if ratios(results, method, error)]
    columns = [ratios(results, method, figure) for method in methods for figure in (error, seconds)]
    rows = [
        [name, f"{error(own['catboost'][0]):.5g}", f"{seconds(own['catboost'][0]):.1f}"]
        + [f"{column[name]:.3f}" if name in column else "" for column in columns]
        for name, own in results.items()
        if "catboost" in own
    ]
    rows.append(["geometric mean", "", "", *(f"{geometric_mean(column.values()):.3f}" for column in columns)])
    headings = [f"{method}: {figure}" for method in methods for figure in ("error", "time")]
    print_table(["table", "CatBoost: error", "CatBoost: seconds", *headings], rows)
    binary = {name: own for name, own in results.items() if own.get("catboost", [{}])[0].get("auc")}
    for method in methods:
        if found := ratios(binary, method, lambda run: run["log_loss"]):
            print(f"Log-loss on the binary tables, {method}: {geometric_mean(found.values()):.3f} of CatBoost's")
        if method in EFFORTS:
            found = ratios(results, method, lambda run: run["seconds"] + run.get("imports", 0))
            print(f"Time with Broadloom's imports but not CatBoost's, {method}: {geometric_mean(found.values()):.3f}")
    for method, runs in results.get("walmart", {}).items():
        print(f"Walmart, {method}: " + ", ".join(f"MAE {run['mae']:,.0f} in {run['seconds']:.1f} s" for run in runs))


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    names = {"catboost": "CatBoost", "lightgbm": "LightGBM"} | {effort: f"Broadloom, {effort}" for effort in EFFORTS}
    for (method, name), colour in zip(
        names.items(), ("#222222", "#888888", "#e69f00", "#0072b2", "#009e73"), strict=True
    ):
        x, y = (list(ratios(results, method, each).values()) for each in (seconds, error))
        middle = geometric_mean(x), geometric_mean(y)
        axes.scatter(x, y, s=14, color=colour, alpha=0.45, linewidths=0)
        axes.scatter(*middle, s=110, color=colour, marker="D", edgecolors="white", label=name, zorder=3)
    axes.axhline(1, color="#222222", linewidth=0.5)
    axes.set(
        xscale="log", xlabel="time to fit, as a multiple of CatBoost's", ylabel="error, as a multiple of CatBoost's"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, title="Large marks: geometric means\nDots: tables", alignment="left")
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tables", nargs="*", help="measure only these")
    parser.add_argument("--methods", nargs="*", help="measure only these")
    parser.add_argument("--seeds", type=int, default=1, help="runs of each Broadloom setting")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    results = json.loads(given.results.read_text()) if given.results.exists() else {}
    for name, (train, test, about, methods) in tables(given.data).items():
        for method in methods:
            if (given.tables is None or name in given.tables) and (given.methods is None or method in given.methods):
                runs = results.setdefault(name, {}).setdefault(method, [])
                for seed in range(len(runs), given.seeds if method in EFFORTS else 1):
                    runs.append(measure(method, seed, train, test, about))
                    given.results.write_text(json.dumps(results, indent=1))
    report(results)
    if given.plot:
        plot(results, given.plot)


if __name__ == "__main__":
    fit_and_score(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
