"""s3:// on a real S3 server on loopback."""

import io
import os
import threading
import uuid
import zipfile
from collections import Counter
from pathlib import Path

import boto3
import numpy as np
import pandas as pd
import pytest
import s3fs
from clusters import Cluster
from conftest import SECRET, bits, market, named, process, sample, write
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

import streamfit

pytestmark = pytest.mark.xdist_group("s3")


class Store:
    """moto's server, with a log of requests and a hook that can make one fail."""

    def __init__(self):
        self.requests, self.failure = [], lambda request: None
        self._application = DomainDispatcherApplication(create_backend_app)

    def __call__(self, request, respond):
        self.requests.append(request)
        if status := self.failure(request):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            code = {"403": "AccessDenied", "500": "InternalError"}[status]
            respond(f"{status} {code}", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]
        return self._application(request, respond)

    def put(self, key, path):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=Path(path).read_bytes())
        return f"{self.uri}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def keys(self):
        return [
            own["Key"] for own in self.client.list_objects(Bucket=self.bucket).get("Contents", [])
        ]


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    store = Store()
    running = make_server("127.0.0.1", 0, store, threaded=True, request_handler=Quiet)
    threading.Thread(target=running.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{running.server_port}")
        s3fs.S3FileSystem.clear_instance_cache()
        store.client = boto3.client("s3")
        yield store
    running.shutdown()


@pytest.fixture
def store(server):
    server.bucket, server.failure = uuid.uuid4().hex, lambda request: None
    server.uri = f"s3://{server.bucket}"
    server.client.create_bucket(Bucket=server.bucket)
    server.requests.clear()
    return server


@pytest.fixture
def tree(store, tiny_portions):
    write("t/year=2020/a [1].parquet", market(20_000, 1), row_group_size=9000)
    write("t/year=2021/b.csv", market(3000, 2))
    pd.DataFrame(market(500, 3)).to_csv("t/year=2021/c.csv.gz", index=False)
    write("t/_temporary/d.parquet", market(9))
    Path("t/_SUCCESS").touch()
    for path in filter(Path.is_file, Path("t").rglob("*")):
        store.put(str(path), path)
    store.put("t/year=2021/", "t/_SUCCESS")


@pytest.mark.parametrize(
    "pattern", ["t", "t/", "t/year=*", "t/y*/*.csv*", "t/year=2020/a [1].parquet"]
)
def test_the_same_bits_as_from_disk(store, tree, pattern):
    assert bits(streamfit.fit(f"{store.uri}/{pattern}", y="y")) == bits(
        streamfit.fit(pattern, y="y")
    )


def test_a_listing_of_several_pages(store, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "10")
    for number in range(35):
        store.put(f"d/{number}.csv", write("a.csv", named(*sample(2, 1, number))))
    assert streamfit.fit(f"{store.uri}/d/*.csv", y="y").n == 70
    assert any("continuation-token" in request["QUERY_STRING"] for request in store.requests)


@pytest.mark.parametrize("group", [20_000, 300_000])
def test_only_the_columns_used_are_fetched(store, group):
    path = write("a.parquet", named(*sample(300_000, 9)), row_group_size=group)
    assert streamfit.fit(store.put("a.parquet", path), "y ~ x3").n == 300_000
    gets = [request for request in store.requests if request["REQUEST_METHOD"] == "GET"]
    ranges = [map(int, request["HTTP_RANGE"][6:].split("-")) for request in gets]
    assert sum(last - first for first, last in ranges) < 0.22 * path.stat().st_size
    assert len(gets) <= 3 + 2 * 300_000 // group


def test_a_request_that_fails_is_made_again(store, tree):
    seen = Counter()

    def every_first_try(request):
        seen[key := (request["REQUEST_METHOD"], request["RAW_URI"], request.get("HTTP_RANGE"))] += 1
        return "500" if seen[key] == 1 and len(seen) % 3 == 0 else None

    store.failure = every_first_try
    assert bits(streamfit.fit(f"{store.uri}/t/year=2020", y="y")) == bits(
        streamfit.fit("t/year=2020", y="y")
    )
    assert max(seen.values()) > 1


def test_outputs_models_and_checkpoints(cli, store, tree):
    uri = store.uri
    outputs = ["--save", f"{uri}/m.sfit", "-o", f"{uri}/c.csv", "--checkpoint", f"{uri}/kept"]
    fitted = cli("fit", f"{uri}/t/year=2020", "-f", "y ~ x0 + g", *outputs)
    assert cli("show", f"{uri}/m.sfit").out == fitted.out
    assert any("kept/" in r["PATH_INFO"] and r["REQUEST_METHOD"] == "PUT" for r in store.requests)
    updated = cli("update", f"{uri}/m.sfit", f"{uri}/t", "--save", f"{uri}/m.sfit", "--json")
    assert updated.json["n"] == 23_500
    cli("predict", f"{uri}/m.sfit", f"{uri}/t", "-o", f"{uri}/p.parquet")
    expected = streamfit.load(f"{uri}/m.sfit").predict("t")
    np.testing.assert_allclose(
        pd.read_parquet(io.BytesIO(store.get("p.parquet"))).prediction, expected
    )
    assert [key for key in store.keys() if key[:2] != "t/"] == ["c.csv", "m.sfit", "p.parquet"]  # noqa: SIM118
    assert SECRET.encode() not in store.get("m.sfit")

    store.put("t/year=2021/b.csv", write("new.csv", market(9) | {"g": list("abcabcabz")}))
    assert "has changed since" in cli("update", f"{uri}/m.sfit", f"{uri}/t").err
    before = store.get("p.parquet")
    assert "not fitted" in cli("predict", f"{uri}/m.sfit", f"{uri}/t", "-o", f"{uri}/p.parquet").err
    assert store.get("p.parquet") == before


def test_a_file_is_known_on_disk_and_in_the_store(store, tree):
    model = streamfit.fit(f"{store.uri}/t", y="y", save="m.sfit")
    assert model.update("t").n == model.update(f"s3a://{store.bucket}/u/../t").n == model.n
    with pytest.raises(streamfit.DataError, match="would count twice"):
        streamfit.merge(model, streamfit.fit("t", y="y"))


def test_workers_read_and_write_the_store(store, tree):
    with Cluster(workers=1) as cluster:
        model = streamfit.fit(f"{store.uri}/t", y="y", scheduler=cluster.client)
        assert bits(model) == bits(streamfit.fit("t", y="y"))
        for data in ("t", "t/year=2021"):
            model.predict(f"{store.uri}/{data}", output=f"{store.uri}/p", scheduler=cluster.client)
        told = cluster.client.run_on_scheduler(
            lambda dask_scheduler: str(dask_scheduler.transition_log)
        )
    assert "streamfit_portions" in told
    assert store.bucket not in told
    np.testing.assert_array_equal(pd.read_parquet(f"{store.uri}/p").prediction, model.predict(data))
    assert not [key for key in store.keys() if "partial" in key]  # noqa: SIM118


def test_an_object_that_changes_while_it_is_read(store):
    uri = store.put("a.csv", write("a.csv", {"x": [1, 2, 3], "y": [1, 2, 4]}))

    def replace(request):
        if request.get("HTTP_RANGE"):
            store.failure = lambda request: None
            store.put("a.csv", write("a.csv", {"x": [1, 2, 3], "y": [1, 2, 5]}))

    store.failure = replace
    with pytest.raises(streamfit.DataError, match="changed while it was being read"):
        streamfit.fit(uri, y="y")


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("fit {uri}/none.csv -y y", "no data files match"),
        ("fit {uri}/closed.parquet -y y", "closed.parquet: cannot be read: AccessDenied"),
        ("fit {uri}/a.csv -y y -o {uri}/a.csv", "is an input"),
        ("fit {uri}/a.csv -y y --save {uri}/closed.sfit", "closed.sfit: cannot be written"),
        ("fit {uri}/a.csv -y y --save {uri}-none/m.sfit", "does not exist"),
        ("fit s3://key:{secret}@bucket/a.csv -y y", "put credentials in the environment"),
        ("fit s4://bucket/a.csv -y y", "no file system is known as s4://"),
        ("show {uri}/none.sfit", "no such file"),
    ],
)
def test_refusals(cli, store, command, phrase):
    store.put("a.csv", write("a.csv", market()))
    store.put("closed.parquet", write("a.parquet", market()))
    store.failure = lambda r: "closed" in r["PATH_INFO"] and r["REQUEST_METHOD"] != "HEAD" and "403"
    done = cli(*command.format(uri=store.uri, secret=SECRET).split())
    assert done.status
    assert (phrase in done.err, SECRET in done.err, done.err.count("\n")) == (True, False, 1), (
        done.err
    )


def test_a_signed_url_keeps_its_signature_to_itself(store):
    store.put("a.parquet", write("a.parquet", market()))
    store.client.put_object_acl(Bucket=store.bucket, Key="a.parquet", ACL="public-read")
    url = f"{os.environ['AWS_ENDPOINT_URL']}/{store.bucket}/a.parquet?token={SECRET}"
    done = process("fit", url, "-y", "y", "--save", "m.sfit", "--json")
    assert (done.json["n"], done.err) == (streamfit.fit("a.parquet", y="y").n, "")
    assert SECRET.encode() not in zipfile.ZipFile("m.sfit").read("model.json")
    assert (
        SECRET
        not in process("fit", url, "-y", "none").err
        + process("fit", url.replace("a.p", "b.p"), "-y", "y").err
    )
