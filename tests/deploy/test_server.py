import asyncio
import json
import random
import socket
import subprocess
import sys
import time

import httpx
import numpy as np
import pytest
from made_up import houses

from broadloom import limits
from broadloom.deploy import app as app_module
from broadloom.deploy.app import App
from broadloom.deploy.watching import ModelFile

ROWS = json.loads(houses(40, 7).drop("sold", "price").write_json())
ROW = ROWS[0]


class Client:
    """Calls the application without a socket."""

    def __init__(self, model, path, token=None):
        model.save(path)
        self.model, self.file, self.base = model, ModelFile(path), f"/v1/models/{path.stem}"
        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(App(self.file, token)), base_url="http://localhost")

    def send(self, body, ending=":predict", **settings):
        content = json.dumps(body) if isinstance(body, dict | list) else body
        return self.http.post(self.base + ending, content=content, **settings)

    def post(self, *given, **settings):
        return asyncio.run(self.send(*given, **settings))

    def get(self, path, **settings):
        return asyncio.run(self.http.get(path, **settings))


@pytest.fixture
def sold(default_classifier, tmp_path):
    return Client(default_classifier, tmp_path / "sold.blm")


@pytest.fixture
def price(linear_regressor, tmp_path):
    return Client(linear_regressor, tmp_path / "price (v2).blm")


def test_a_classifier_in_every_form(sold):
    labels, expected = sold.model.predict(ROWS).tolist(), pytest.approx(sold.model.predict_proba(ROWS), abs=1e-6)
    found = sold.post({"instances": ROWS, "signature_name": "serving_default"}).json()["predictions"]
    assert [row["prediction"] for row in found] == labels
    assert np.array([row["probabilities"] for row in found]) == expected
    columns = {name: [row[name] for row in ROWS] for name in ROW}
    found = sold.post({"inputs": columns}, "/versions/1:predict").json()["outputs"]
    assert (found["prediction"], np.array(found["probabilities"])) == (labels, expected)
    found = sold.post({"examples": ROWS}, ":classify").json()["results"]
    assert [label for label, _ in found[0]] == ["no", "yes"]
    assert np.array([[score for _, score in row] for row in found]) == expected
    assert "Use :classify" in sold.post({"examples": ROWS}, ":regress").json()["error"]
    assert sold.post({"instances": []}).json() == {"predictions": []}


def test_a_regressor_in_every_form(price):
    expected = pytest.approx(price.model.predict(ROWS))
    assert price.post({"instances": ROWS}).json()["predictions"] == expected
    assert price.post({"instances": ROWS * 20}).json()["predictions"][-40:] == expected
    assert price.post({"inputs": {name: [row[name] for row in ROWS] for name in ROW}}).json()["outputs"] == expected
    shared = {"city": {"b64": "WW9yaw=="}, "rooms": [2], "listed": "2024-05-06", "tags": ["pool", "loft"]}
    found = price.post({"context": shared, "examples": [{"area": 50}, {"area": "1,200.5"}]}, ":regress").json()
    plain = {"city": "York", "rooms": 2, "listed": "2024-05-06", "tags": "pool|loft"}
    assert found["results"] == pytest.approx(price.model.predict([plain | {"area": x} for x in (50, 1200.5)]))


@pytest.mark.parametrize("blank", [None, float("nan"), float("inf"), "", "n/a", []])
def test_blanks(price, blank):
    expected = price.model.predict(dict.fromkeys(ROW))
    row = dict.fromkeys(ROW, None if blank == float("inf") else blank) | {"area": blank}
    assert price.post({"instances": [row]}).json()["predictions"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"instances": [ROW | {"area": "big"}]}, "'area'"),
        ({"instances": [*ROWS, ROW | {"area": "big"}]}, "'area' of instances[40] is \"big\""),
        ({"instances": [*ROWS, ROW | {"listed": "soon"}]}, "'listed' of instances[40]"),
        ({"instances": [ROW | {"city": {"name": "York"}}]}, "'city' of instances[0] is an object"),
        ({"instances": [ROW | {"area": [1, 2]}]}, "'area' of instances[0] is a list"),
        ({"instances": [ROW, {k.replace("rooms", "room"): v for k, v in ROW.items()}]}, "Did you mean 'room'"),
        ({"inputs": {name: [value] for name, value in ROW.items()} | {"city": []}}, "'city' has 0 values"),
        ({"instances": [1.5]}, "instances[0] is 1.5"),
        ({"instances": ROWS, "inputs": {}}, "either 'instances' or 'inputs'"),
        (b'{"instances": [', "not valid JSON"),
        (b"\xff\xfe\x00", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_told_why(price, body, words):
    reply = price.post(body)
    assert reply.status_code == 400
    assert words in reply.json()["error"]


def test_odd_values_get_an_answer_or_a_refusal(sold):
    odd = [None, True, -0.0, 1e308, 10**400, -(2**63), "", " ", "\ud800", "\x00", "1e999", "9" * 5000, "[1", "[[]]", {}]
    odd += [[], [[]], [None], ["a", 1, None], {"b64": "?"}, {"b64": "/w=="}, "0000-00-00", "31/12/9999", "a|" * 20_000]
    rng = random.Random(0)
    for _ in range(150):
        rows = [ROW | {name: rng.choice(odd) for name in rng.sample(list(ROW), rng.randint(1, 2))} for _ in range(2)]
        bodies = [{"instances": rows}, {"inputs": rows[0]}, {"instances": rng.choice(odd)}, {"inputs": rng.choice(odd)}]
        reply = sold.post(rng.choices(bodies, [8, 2, 1, 1])[0])  # the transport raises what would be a 500
        assert reply.status_code == (400 if "error" in reply.json() else 200)
        assert b"NaN" not in reply.content or reply.status_code == 400


def test_requests_that_share_a_pass_get_their_own_answers(price):
    async def together():
        return await asyncio.gather(*(price.send({"instances": ROWS[i : i + 1 + i % 3]}) for i in range(30)))

    expected = price.model.predict(ROWS)
    for i, reply in enumerate(asyncio.run(together())):
        assert reply.json()["predictions"] == pytest.approx(expected[i : i + 1 + i % 3])


def test_descriptions_and_wrong_routes(sold):
    assert sold.get(sold.base).json()["model_version_status"][0]["state"] == "AVAILABLE"
    signature = sold.get(f"{sold.base}/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert set(signature["serving_default"]["inputs"]) == set(ROW)
    assert set(signature["serving_default"]["outputs"]) == {"prediction", "probabilities"}
    schema = sold.get("/openapi.json")
    assert schema.json()["components"]["schemas"]["Row"]["properties"]["area"]["type"] == ["number", "null"]
    assert "York" not in schema.text
    assert sold.get(f"{sold.base}:predict").status_code == 405
    for path in ("/v1/models/other", f"{sold.base}/versions/2", "/docs"):
        assert (sold.get(path).status_code, list(sold.get(path).json())) == (404, ["error"])


def test_the_token_guards_all_but_health(linear_regressor, tmp_path):
    client = Client(linear_regressor, tmp_path / "price.blm", "secret")
    assert client.get("/health").status_code == 200
    assert [client.get(path).status_code for path in (client.base, "/openapi.json", "/other")] == [401] * 3
    for header, status in (("Bearer secret", 200), ("Bearer secre", 401), ("secret", 401), ("", 401)):
        assert client.post({"instances": ROWS}, headers={"Authorization": header}).status_code == status


def test_limits(price, monkeypatch):
    async def endless():
        while True:
            yield b" " * 100_000

    async def stalled():
        yield b"{"
        await asyncio.sleep(5)

    async def crowd():
        return await asyncio.gather(*(price.send(stalled()) for _ in range(4)))

    assert price.post(endless()).status_code == 413
    assert price.post({"instances": [0] * 500_000}).status_code == 413
    monkeypatch.setattr(limits, "MAX_PENDING_REQUESTS", 3)
    monkeypatch.setattr(app_module, "_BODY_SECONDS", 0.1)
    assert [reply.status_code for reply in asyncio.run(crowd())] == [408, 408, 408, 503]
    monkeypatch.setattr(limits, "MAX_PENDING_BYTES", 1000)
    assert price.post({"instances": ROWS}).status_code == 503
    assert price.post({"instances": [ROW]}).status_code == 200


def test_a_damaged_or_missing_file_leaves_the_model_serving(price):
    content, before = price.file.path.read_bytes(), price.post({"instances": ROWS}).json()
    for harm in (lambda: price.file.path.write_bytes(content[:-100]), price.file.path.unlink):
        harm()
        assert price.file.refresh()
        assert price.post({"instances": ROWS}).json() == before
        assert "cannot be loaded" in price.get(price.base).text
    price.file.path.write_bytes(content)
    assert price.file.refresh() and not price.file.refresh()
    assert price.file.served[1:] == (2, "")


def test_the_command_serves_on_loopback_and_follows_the_file(linear_regressor, default_classifier, tmp_path):
    linear_regressor.save(path := tmp_path / "houses.blm")
    command = [sys.executable, "-m", "broadloom", "serve", path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, httpx.Client(trust_env=False) as http:
        try:
            url = server.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert http.post(url, content=b" " * (limits.MAX_REQUEST_BYTES + 1)).status_code == 413
            with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as endless:
                endless.sendall(b"GET /health HTTP/1.1\r\nName: ".ljust(limits.MAX_HEADER_BYTES + 1, b"x"))
                assert b"headers are past the limit" in endless.recv(1000)
            default_classifier.save(path)
            deadline, found = time.monotonic() + 30, None
            while not isinstance(found, dict) and time.monotonic() < deadline:
                (found,) = http.post(url, content=json.dumps({"instances": [ROW]})).json()["predictions"]
            assert found["prediction"] == default_classifier.predict(ROW)[0]
        finally:
            server.terminate()
        assert server.stderr.read() == "Serving version 2.\n"


def test_refusals_to_start(linear_regressor, tmp_path, cli, monkeypatch):
    linear_regressor.save(path := tmp_path / "price.blm")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in cli("serve", path, "--port", port)[2]
        monkeypatch.setenv("BROADLOOM_TOKEN", "")
        assert "set but empty" in cli("serve", path, "--port", port)[2]
