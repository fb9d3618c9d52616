"""A changed loss function reuses neither a checkpoint nor a compiled program."""

import functools
import os
import subprocess
import sys
import types
from dataclasses import make_dataclass

import numpy as np
import pytest
from made_up import houses

import broadloom as bl
from broadloom import storage
from broadloom.runtime import user_code
from broadloom.training import fingerprint

ROWS = houses().select("area", "rooms", "price")
OPTIONS = {"model": "linear", "epochs": 20, "learning_rate": 0.1}
HEADER = "import dataclasses, enum, functools, types, equinox as eqx, jax, numpy as np, optax\n"
PINBALL = "Q = VALUE / 10\ndef loss(output, y):\n    return jax.numpy.maximum(Q * (y - output), (Q - 1) * (y - output))"
WAYS = {
    "global": PINBALL,
    "keyword default": "def loss(a, b, *, k=VALUE): return k",
    "helper": "def helper(): return VALUE\ndef loss(a, b): return [helper() for _ in a]",
    "array": "W = np.r_[np.ones(2000), VALUE, np.ones(2000)]\nloss = lambda a, b: W",
    "dict": "C = {'k': {'a', 'b', 'cVALUE'}}\nloss = lambda a, b: C['k']",
    "namespace": "args = types.SimpleNamespace(k=VALUE)\nloss = lambda a, b: args.k",
    "module": "config = types.ModuleType('config')\nconfig.k = VALUE\nloss = lambda a, b: config.k",
    "enum": "Mode = enum.Enum('Mode', 'A B')\nMODE = Mode(VALUE)\nloss = lambda a, b: MODE is Mode.A",
    "library function": "f = [0, jax.numpy.abs, jax.numpy.square][VALUE]\nloss = lambda a, b: f(a)",
    "object": "class L:\n    def __call__(self, a, b): return self.k\nloss = L()\nloss.k = VALUE",
    "slots": "class L:\n    __slots__ = ['k']\n    def __call__(self, a, b): return self.k\nloss = L()\nloss.k = VALUE",
    "one slot": "class L:\n    __slots__ = 'rate'\n    def __call__(self, a, b): return self.rate\n"
    "loss = L()\nloss.rate = VALUE",
    "base class": "class B:\n    k = property(lambda self: VALUE)\n"
    "class L(B):\n    def of(self, a, b): return self.k\nloss = L().of",
    "dataclass": "@dataclasses.dataclass\nclass L:\n    def __call__(self, a, b): return VALUE\nloss = L()",
    "equinox": "class L(eqx.Module):\n    def __call__(self, x): return VALUE * x\nloss = L()",
    "jit": "@jax.jit\ndef loss(a, b): return VALUE",
    "custom gradient": "loss = jax.custom_jvp(lambda a, b: a)\nloss.defjvp(lambda p, t: VALUE)",
    "partial": "K = VALUE\nloss = functools.partial(lambda a, b, c: c * K, c=1)",
    "recursion": "def loss(a, b): return loss(a, VALUE)",
    "schedule": "RATE = VALUE\nloss = optax.adam(lambda step: RATE)",
}


def defined(source, value):
    names = {"__name__": "__main__"}
    exec(HEADER + source.replace("VALUE", str(value)), names)
    return names


@pytest.mark.parametrize("source", WAYS.values(), ids=WAYS)
def test_the_fingerprint_follows_what_the_code_reads(source):
    first, again, changed = (user_code.fingerprint(defined(source, value)["loss"]) for value in (1, 1, 2))
    assert first == again != changed


def test_the_fingerprint_is_the_same_in_another_process():
    code = f"""
from broadloom.runtime import user_code as own_code
for source in {list(WAYS.values())}:
    names = {{"__name__": "__main__"}}
    exec({HEADER!r} + source.replace("VALUE", "1"), names)
    print(own_code.fingerprint(names["loss"]))
"""
    theirs = subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ | {"PYTHONHASHSEED": "5"})
    assert theirs.split() == [user_code.fingerprint(defined(source, 1)["loss"]) for source in WAYS.values()]


def test_state_that_the_code_does_not_read_and_librarys_code_do_not_count():
    loss = defined(WAYS["object"], 1)["loss"]
    before = user_code.fingerprint(loss)
    loss.started = types.SimpleNamespace(at=12.5)
    assert user_code.fingerprint(loss) == before
    assert user_code.fingerprint([bl.DNN(hidden=[4]), bl.losses.mse]) == ""


def test_a_changed_global_is_refused_by_the_checkpoint_and_trains_another_model(tmp_path):
    names = defined(PINBALL, 1)
    low = bl.train(ROWS, "price", **OPTIONS, loss=names["loss"], checkpoint_dir=tmp_path)
    bl.train(ROWS, "price", **OPTIONS, loss=names["loss"], checkpoint_dir=tmp_path, callbacks=[pytest.fail])
    names["Q"] = 0.9
    with pytest.raises(bl.BroadloomError, match="your own code"):
        bl.train(ROWS, "price", **OPTIONS, loss=names["loss"], checkpoint_dir=tmp_path)
    high = bl.train(ROWS, "price", **OPTIONS, loss=names["loss"])
    above = [np.mean(model.predict(ROWS) > ROWS["price"].to_numpy()) for model in (low, high)]
    assert above[0] < 0.3 < 0.7 < above[1]


def test_a_search_refuses_a_changed_global_too(tmp_path):
    names = defined(PINBALL, 1)
    options = OPTIONS | {"space": {"batch_size": [32]}, "loss": names["loss"], "checkpoint_dir": tmp_path}
    bl.tune(ROWS, "price", **options)
    names["Q"] = 0.9
    with pytest.raises(bl.BroadloomError, match="other data, options or space"):
        bl.tune(ROWS, "price", **options)


def test_a_checkpoint_of_version_1_is_compared_by_what_it_knows():
    assert not fingerprint.differences({"loss": "a"}, {"loss": "a", fingerprint.OWN_CODE: "b"})
    assert fingerprint.differences({"loss": "a"}, {"loss": "c", fingerprint.OWN_CODE: "b"})


def test_a_loss_of_broadlooms_counts_by_its_name_and_its_parameters(monkeypatch):
    def described(quantile):
        return {"loss": fingerprint._described("loss", functools.partial(bl.losses.quantile, quantile=quantile))}

    before = described(0.9)
    monkeypatch.setattr(bl.losses.quantile, "__code__", bl.losses.huber.__code__)
    assert not fingerprint.differences(before, described(0.9))
    assert fingerprint.differences(before, described(0.8))

    of_other_code = {"loss": "one with the fingerprint 0123456789ab"}
    assert fingerprint.differences(of_other_code, before)
    assert not fingerprint.differences(of_other_code | {storage.migrations.HASHED_BROADLOOM: "yes"}, before)


def test_a_stored_class_keeps_its_fingerprint_when_the_code_renames_it(monkeypatch):
    monkeypatch.setattr(storage.classes, "_BY_NAME", {})
    monkeypatch.setattr(storage.classes, "_BY_CLASS", {})
    old = make_dataclass("Ramp", ["lines"])
    new = storage.stored("Ramp", bins="lines")(make_dataclass("PiecewiseLinear", ["bins"]))
    assert fingerprint._digest(new(3)) == fingerprint._digest(old(3)) != fingerprint._digest(old(4))
