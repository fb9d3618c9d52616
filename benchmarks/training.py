"""Four training jobs beside their peers: python benchmarks/training.py DATA SCRATCH [JOB ...].

DATA holds labs/ and suite/; SCRATCH receives made-up click rows and models.
"""

import json
import sys
from pathlib import Path

import clicks
from harness import BROADLOOM, HERE, peer_python, print_table, timed


def jobs(data, scratch):
    """For each job: training and test files, the spec, the error's name and the peer's command."""
    labs, credit = data / "labs", data / "suite" / "credit_default"

    def estimator(job, train, test, spec, error):
        return train, test, spec, error, [peer_python("tensorflow"), HERE / "peers/estimator.py", job, train, test]

    def click_job():
        (spec := scratch / "clicks.toml").write_text(clicks.wide_deep_spec(100_000))
        return estimator(
            "clicks", clicks.write(scratch, 10**6)[0], clicks.write(scratch, 200_000, 1)[0], spec, "log_loss"
        )

    def credit_job():
        files = credit / "train.csv.gz", credit / "test.csv.gz"
        peer = [peer_python("keras"), HERE / "peers/keras_dnn.py", *files, "default", 20, "SEX,EDUCATION,MARRIAGE"]
        return *files, HERE / "specs/credit.toml", "auc", peer

    def lab(name, train, test, error):
        return lambda: estimator(name, labs / name / train, labs / name / test, HERE / f"specs/{name}.toml", error)

    return {
        "babyweight": lab("babyweight", "train.csv.gz", "eval.csv", "rmse"),
        "walmart": lab("walmart", "joined_train.csv.gz", "joined_test.csv.gz", "mae"),
        "credit": credit_job,
        "clicks": click_job,
    }


def compare(name, train, test, spec, metric, peer_command, scratch):
    arguments = [train, "--spec", spec, "--out", scratch / f"{name}.blm"]
    whole = timed(BROADLOOM, "train", *arguments).seconds
    error = json.loads(timed(BROADLOOM, "evaluate", arguments[-1], test, "--json").output)["metrics"][metric]
    rate = timed(sys.executable, HERE / "steady.py", *arguments).result["rate"]
    run = timed(*peer_command)
    peer, seconds = run.result, run.seconds - run.result["testing"]
    peer_error = 1 - peer["error"] if metric == "auc" else peer["error"]
    yield (
        name,
        f"{rate:,.0f}", f"{peer['rate']:,.0f}", f"{rate / peer['rate']:.1f}x",
        f"{whole:.1f} s", f"{seconds:.1f} s", f"{seconds / whole:.1f}x",
        f"{metric} {error:.4g}", f"{peer_error:.4g}",
    )  # fmt: skip
    if name == "clicks":
        spec.write_text(clicks.wide_deep_spec(1_000_000))
        large = timed(sys.executable, HERE / "steady.py", *arguments).result["rate"]
        yield "clicks, 26 million embedding rows", f"{large:,.0f}", "", f"{rate / large:.2f}x the step time", *[""] * 5


def main(data, scratch, *names):
    scratch = Path(scratch)
    scratch.mkdir(parents=True, exist_ok=True)
    known = jobs(Path(data), scratch)
    header = ["job", "rows/s", "peer", "ratio", "whole command", "peer", "ratio", "test", "peer"]
    print_table(header, (row for name in names or known for row in compare(name, *known[name](), scratch)))


if __name__ == "__main__":
    main(*sys.argv[1:])
