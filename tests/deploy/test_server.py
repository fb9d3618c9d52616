import asyncio
import gzip
import json
import random
import socket
import subprocess
import sys
from typing import NamedTuple
from urllib.parse import quote

import httpx
import numpy as np
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom import limits
from broadloom.deploy.serving import uploads
from broadloom.deploy.serving.app import App
from broadloom.deploy.serving.reloading import ModelFile

ROWS = json.loads(houses(40, 7).drop("sold", "price").write_json())
ROW = ROWS[0]


class Client:
    """Calls the application without a socket."""

    def __init__(self, model, path, token=None):
        model.save(path)
        self.model = model
        self.file = ModelFile(path)
        self.base = f"/v1/models/{quote(path.stem)}"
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


def trained(rows, target="price", **options):
    return bl.train(rows, target, model="linear", epochs=1, **options)


@pytest.fixture(scope="module")
def retrained():
    return trained(houses(seed=3).drop("sold"))


class Status(NamedTuple):
    version: str
    error: str


def status_of(client):
    (status,) = client.get(client.base).json()["model_version_status"]
    return Status(status["version"], status["status"]["error_message"])


def test_a_classifier_in_every_form(sold):
    labels = sold.model.predict(ROWS).tolist()
    expected = pytest.approx(sold.model.predict_proba(ROWS), abs=1e-6)
    found = sold.post({"instances": ROWS, "signature_name": "serving_default"}).json()["predictions"]
    assert [row["prediction"] for row in found] == labels
    assert np.array([row["probabilities"] for row in found]) == expected
    columns = {name: [row[name] for row in ROWS] for name in ROW}
    found = sold.post({"inputs": columns}, f"/versions/{sold.file.current.version}:predict").json()["outputs"]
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
    context = {"city": {"b64": "WW9yaw=="}, "rooms": [2], "listed": "2024-05-06", "tags": ["pool", "loft"]}
    found = price.post({"context": context, "examples": [{"area": 50}, {"area": "1,200.5"}]}, ":regress").json()
    plain = {"city": "York", "rooms": 2, "listed": "2024-05-06", "tags": "pool|loft"}
    assert found["results"] == pytest.approx(price.model.predict([plain | {"area": x} for x in (50, 1200.5)]))


def test_the_task_decides_the_outputs(price, task_with_other_outputs):
    (estimate,) = price.model.predict(ROW)
    bounds = pytest.approx([0.9 * estimate, 1.1 * estimate])
    (row,) = price.post({"instances": [ROW]}).json()["predictions"]
    assert row == {"range": bounds, "estimate": pytest.approx(estimate)}
    columns = price.post({"inputs": {name: [value] * 100 for name, value in ROW.items()}}).json()["outputs"]
    assert columns["range"] == [bounds] * 100

    signatures = price.get(f"{price.base}/metadata").json()["metadata"]["signature_def"]["signature_def"]
    axes = signatures["serving_default"]["outputs"]["range"]["tensor_shape"]["dim"]
    assert [axis["size"] for axis in axes] == ["-1", "2"]
    assert '"range":{"type":"array","items":{"type":"number"}}' in price.get("/openapi.json").text


@pytest.mark.parametrize("missing", [None, float("nan"), float("inf"), "", "n/a", []])
def test_missing_values(price, missing):
    expected = price.model.predict(dict.fromkeys(ROW))
    row = dict.fromkeys(ROW, None if missing == float("inf") else missing) | {"area": missing}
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
        ({"instances": [ROW, ROW | {"tags": ["pool", "\ud83d"]}]}, "'tags' of instances[1] holds a lone surrogate"),
        ({"inputs": {name: [value] for name, value in ROW.items()} | {"city": ["\udc00"]}}, "'city' of inputs[0]"),
        (b'{"instances": [{"tags": ["\xed\xa0\xbd"]}]}', "not valid JSON"),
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


def test_odd_values_get_predictions_or_a_refusal(sold):
    scalars = [None, True, -0.0, 1e308, 10**400, -(2**63)]
    texts = ["", " ", "\ud800", "\x00", "1e999", "9" * 5000, "[1", "[[]]", "0000-00-00", "31/12/9999", "a|" * 20_000]
    containers = [{}, [], [[]], [None], ["a", 1, None], ["\ud800"], {"b64": "?"}, {"b64": "/w=="}]
    odd = scalars + texts + containers
    rng = random.Random(0)
    for _ in range(150):
        rows = [ROW | {name: rng.choice(odd) for name in rng.sample(list(ROW), rng.randint(1, 2))} for _ in range(2)]
        bodies = [{"instances": rows}, {"inputs": rows[0]}, {"instances": rng.choice(odd)}, {"inputs": rng.choice(odd)}]
        reply = sold.post(rng.choices(bodies, [8, 2, 1, 1])[0])  # the transport raises what would be a 500
        assert reply.status_code == (400 if "error" in reply.json() else 200)
        assert b"NaN" not in reply.content or reply.status_code == 400


def test_requests_in_one_batch_get_their_own_predictions(price):
    async def together():
        return await asyncio.gather(*(price.send({"instances": ROWS[i : i + 1 + i % 3]}) for i in range(30)))

    expected = price.model.predict(ROWS)
    for i, reply in enumerate(asyncio.run(together())):
        assert reply.json()["predictions"] == pytest.approx(expected[i : i + 1 + i % 3])


def test_metadata_and_wrong_routes(sold):
    assert sold.get(sold.base).json()["model_version_status"][0]["state"] == "AVAILABLE"
    signature = sold.get(f"{sold.base}/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert set(signature["serving_default"]["inputs"]) == set(ROW)
    assert set(signature["serving_default"]["outputs"]) == {"prediction", "probabilities"}
    schema = sold.get("/openapi.json")
    assert schema.json()["components"]["schemas"]["Row"]["properties"]["area"]["type"] == ["number", "null"]
    assert "York" not in schema.text
    for reply, allowed in ((sold.get(f"{sold.base}:predict"), "POST"), (sold.post({}, "/metadata"), "GET, HEAD")):
        assert (reply.status_code, reply.headers["allow"]) == (405, allowed)
        assert f"takes {allowed.partition(',')[0]} requests" in reply.json()["error"]
    wrong_endings = ["/", ":explain", "/versions/2", "/versions/latest", "/versions/" + "9" * 5000]
    for path in ["/v1/models/other", "/docs", "/health/", *(sold.base + ending for ending in wrong_endings)]:
        reply = sold.get(path)
        assert (reply.status_code, list(reply.json())) == (404, ["error"])


@pytest.mark.parametrize(
    "name",
    [
        "price.v2",
        "präis 100%",
        "{version}",
        pytest.param("eu:predict", marks=pytest.mark.skipif(sys.platform == "win32", reason="no colons in file names")),
    ],
)
def test_any_name_of_a_file_is_the_name_of_its_model(linear_regressor, tmp_path, name):
    client = Client(linear_regressor, tmp_path / f"{name}.blm")
    version, _ = status_of(client)
    for ending in (":predict", f"/versions/{version}:predict"):
        assert client.post({"instances": [ROW]}, ending).status_code == 200
    assert client.get(f"{client.base}:predict").status_code == 405
    assert client.get("/v1/models/other").status_code == 404


def test_the_token_guards_all_but_health(linear_regressor, tmp_path):
    client = Client(linear_regressor, tmp_path / "price.blm", "secret")
    assert client.get("/health").status_code == 200
    assert [client.get(path).status_code for path in (client.base, "/openapi.json", "/metrics", "/other")] == [401] * 4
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
    monkeypatch.setattr(uploads, "_BODY_SECONDS", 0.1)
    assert [reply.status_code for reply in asyncio.run(crowd())] == [408, 408, 408, 503]
    monkeypatch.setattr(limits, "MAX_PENDING_BYTES", 1000)
    assert price.post({"instances": ROWS}).status_code == 503
    assert price.post({"instances": [ROW]}).status_code == 200


@pytest.mark.parametrize(
    ("stalled", "sent", "most"), [(8, limits.MAX_REQUEST_BYTES - 1, 1024), (20, 1, 20)], ids=["large", "many"]
)
def test_stalled_uploads_make_room_for_others(price, monkeypatch, stalled, sent, most):
    async def stall():
        yield b" " * sent
        await asyncio.Event().wait()

    async def scene():
        uploading = [asyncio.create_task(price.send(stall())) for _ in range(stalled)]
        await asyncio.sleep(0.1)
        large = await price.send({"instances": ROWS * 50})
        dropped, others = await asyncio.wait(uploading, return_when=asyncio.FIRST_COMPLETED)
        return large.status_code, [task.result().status_code for task in dropped], len(others)

    monkeypatch.setattr(limits, "MAX_PENDING_REQUESTS", most)
    monkeypatch.setattr(uploads, "_STALL_SECONDS", 0)
    assert asyncio.run(scene()) == (200, [408], stalled - 1)


def test_a_gzipped_body_is_unpacked_up_to_the_limit(price):
    def post(body, encoding="gzip"):
        return price.post(body, headers={"Content-Encoding": encoding})

    plain = json.dumps({"instances": ROWS}).encode()
    packed = gzip.compress(plain)
    assert post(packed).json() == post(plain, "identity").json() == price.post(plain).json()
    assert post(gzip.compress(plain[:50]) + gzip.compress(plain[50:]), "GZIP").json() == price.post(plain).json()
    assert post(gzip.compress(b" " * (1 << 20)) * 4000).status_code == 413
    assert [post(body).status_code for body in (plain, packed[:-4], packed[:20] + bytes(20))] == [400] * 3
    assert post(packed, "br").status_code == 415


def test_fields_that_the_model_does_not_use_may_hold_anything(price):
    columns = {name.upper(): [row[name] for row in ROWS] for name in ROW}
    unused = {"request_id": "\ud800", "trace": [1, 2, 3]}
    assert price.post({"inputs": unused | columns}).json()["outputs"] == pytest.approx(price.model.predict(ROWS))
    assert price.post({"instances": [unused | ROW | {"tags": ["\N{HOUSE WITH GARDEN}"]}]}).status_code == 200


def test_unseen_values_are_counted_by_column_and_never_quoted(price):
    odd = ROW | {"city": "Atlantis"}
    for rows in ([odd], [ROW, odd, odd | {"tags": ["moat", "pool", "helipad"]}], [odd, ROW] * 100):
        assert price.post({"instances": rows}).status_code == 200
    metrics = price.get("/metrics").text
    labels = f'model="price (v2)",version="{price.file.current.version}"'
    assert [line for line in metrics.splitlines() if not line.startswith("#")] == [
        f"broadloom_rows_total{{{labels}}} 204",
        f'broadloom_unseen_values_total{{{labels},column="city"}} 103',
        f'broadloom_unseen_values_total{{{labels},column="tags"}} 2',
    ]


def test_a_version_names_one_models_content(price, retrained, tmp_path):
    first, _ = status_of(price)
    assert status_of(Client(price.model, tmp_path / "replica.blm")) == (first, "")
    price.file.path.chmod(0o600)
    assert not price.file.refresh()
    retrained.save(price.file.path)
    assert price.file.refresh()
    second, _ = status_of(price)
    assert status_of(Client(retrained, price.file.path)) == (second, "")
    codes = [price.post({"instances": ROWS}, f"/versions/{each}:predict").status_code for each in (first, second)]
    assert codes == [404, 200]
    price.model.save(price.file.path)
    price.file.refresh()
    assert status_of(price) == (first, "")


@pytest.mark.parametrize(
    ("change", "target", "reason"),
    [
        (lambda rows: rows.drop("price"), "sold", "its task is binary of 'sold'"),
        (lambda rows: rows.drop("sold").rename({"price": "rent"}), "rent", "regression of 'rent'"),
        (lambda rows: rows, "price", "needs another input, 'sold'"),
        (lambda rows: rows.drop("sold", "city"), "price", "lacks the input 'city'"),
        (lambda rows: rows.drop("sold").with_columns(city=pl.col("area") / 3), "price", "'city' as a number"),
    ],
)
def test_a_model_for_other_requests_is_not_swapped_in(price, change, target, reason):
    version, _ = status_of(price)
    before = price.post({"instances": ROWS}).json()
    trained(change(houses()), target).save(price.file.path)
    assert price.file.refresh()
    assert price.post({"instances": ROWS}).json() == before
    version_after, message = status_of(price)
    assert version_after == version
    assert reason in message


def test_other_classes_are_refused_and_a_column_that_training_left_out_is_no_matter(sold, price):
    trained(houses().drop("price"), "sold", positive_class="no").save(sold.file.path)
    trained(houses().drop("sold").with_columns(rooms=3)).save(price.file.path)
    assert sold.file.refresh() and price.file.refresh()
    assert "its classes are ['yes', 'no']" in status_of(sold).error
    assert status_of(price).error == ""


def test_a_damaged_or_missing_file_leaves_the_model_serving(price):
    version = price.file.current.version
    content = price.file.path.read_bytes()
    before = price.post({"instances": ROWS}).json()
    for harm in (lambda: price.file.path.write_bytes(content[:-100]), price.file.path.unlink):
        harm()
        assert price.file.refresh()
        assert price.post({"instances": ROWS}).json() == before
        assert "cannot be loaded" in price.get(price.base).text
    price.file.path.write_bytes(content)
    assert price.file.refresh() and not price.file.refresh()
    assert (price.file.current.version, price.file.current.reload_error) == (version, "")


def test_the_command_serves_on_loopback_and_follows_the_file(linear_regressor, retrained, tmp_path):
    path = tmp_path / "houses.blm"
    linear_regressor.save(path)
    command = [sys.executable, "-m", "broadloom", "serve", path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, httpx.Client(trust_env=False) as http:
        try:
            url = server.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert http.post(url, content=b" " * (limits.MAX_REQUEST_BYTES + 1)).status_code == 413
            with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as endless:
                endless.sendall(b"GET /health HTTP/1.1\r\nName: ".ljust(limits.MAX_HEADER_BYTES + 1, b"x"))
                assert b"headers are past the limit" in endless.recv(1000)
            http.post(url, content=json.dumps({"instances": [ROW | {"city": "Atlantis"}]}))
            assert server.stderr.readline().startswith("Requests have unseen values in 'city' (1 so far)")
            retrained.save(path)
            assert server.stderr.readline() == f"Serving version {ModelFile(path).current.version}.\n"
            found = http.post(url, content=json.dumps({"instances": [ROW]})).json()["predictions"]
            assert found == pytest.approx(retrained.predict(ROW))
        finally:
            server.terminate()
        assert server.stderr.read() == ""


def test_refusals_to_start(linear_regressor, tmp_path, cli, monkeypatch):
    path = tmp_path / "price.blm"
    linear_regressor.save(path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in cli("serve", path, "--port", port)[2]
        monkeypatch.setenv("BROADLOOM_TOKEN", "")
        assert "set but empty" in cli("serve", path, "--port", port)[2]
