"""merge, update, removal and refit each give what a fresh fit on the same rows gives."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, bits, market, named, sample, write

import streamfit

MODELS = {
    "plain": {"y": "y", "x": ["x0", "x1", "x2"]},
    "weighted": {"y": ["y", "x2"], "x": ["x0", "x1"], "weights": "w", "where": "x0 > -4"},
    "levels": {"formula": "y ~ x0*g + log(w)"},
}
models = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
precisions = pytest.mark.parametrize("precision", ["auto", "exact"])


@pytest.fixture
def shards():
    sizes = {"a.parquet": (20_000, "bc"), "b.csv": (300, "abd"), "c.parquet": (30_000, "c")}
    return [write(name, market(n, n, levels)) for name, (n, levels) in sizes.items()]


def assert_same(found, expected):
    if next(iter(expected)).precision == "exact":
        assert bits(found) == bits(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.n, ours.missing, list(ours.coef)) == (
            theirs.n,
            theirs.missing,
            list(theirs.coef),
        )
        assert ours.coef == pytest.approx(theirs.coef, rel=1e-10)
        assert ours.std_error == pytest.approx(theirs.std_error, rel=1e-10)


@models
@precisions
def test_merge_update_and_remove(shards, model, precision):
    options = model | {"precision": precision}
    whole = streamfit.fit(shards, **options)
    for shard in shards:
        streamfit.fit(shard, **options, save=f"{shard}.sfit")
    assert_same(streamfit.merge(f"{shard}.sfit" for shard in shards), whole)
    assert_same(streamfit.load("a.parquet.sfit").update(shards[1:]), whole)
    assert_same(whole.update(remove=shards[1]), streamfit.fit(shards[::2], **options))
    assert_same(whole.update(remove=shards[::2]), streamfit.fit(shards[1], **options))


def test_update_reads_only_new_files_and_is_safe_to_repeat(cli, shards):
    cli("fit", *shards[:2], "-f", "y ~ x0 + g", "--save", "m.sfit")
    expected = streamfit.fit(shards[1:], "y ~ x0 + g")
    command = ["update", "m.sfit", *shards, "--remove", "a.parquet", "--save", "m.sfit", "--json"]
    first, second = cli(*command), cli(*command)
    assert first.json["terms"] == second.json["terms"] == expected.to_dict()["terms"]
    assert "skipped: b.csv" in first.err
    assert "Removed earlier, so skipped: a.parquet" in second.err
    assert "skipped: 2 files" in second.err
    listed = cli("show", "m.sfit", "--sources", "--json").out.splitlines()
    assert [Path(json.loads(line)["path"]).name for line in listed] == ["b.csv", "c.parquet"]
    for shard in shards:
        shard.unlink()
    again = cli("update", "m.sfit", write("d.csv", market(9)), "--remove", "a.parquet", "--json")
    assert again.json["n"] == expected.n + 9


def test_a_file_is_known_by_its_content(shards):
    model = streamfit.fit(shards, y="y", save="m.sfit")
    os.utime("b.csv", (0, 0))
    os.rename("a.parquet", "moved.parquet")
    updated = model.update(["b.csv", "moved.parquet"])
    assert updated.n == model.n
    assert "moved.parquet (as " in updated.notes[0]
    assert model.update(remove="moved.parquet").n == streamfit.fit(shards[1:], y="y").n


def test_overlapping_updates_do_not_undo_each_other(shards):
    streamfit.fit(shards[0], y="y", save="m.sfit")
    first, second = streamfit.load("m.sfit"), streamfit.load("m.sfit")
    first.update(shards[1], save="m.sfit").update(market(9), save="m.sfit")
    with pytest.raises(streamfit.DataError, match="has changed since it was read"):
        second.update(shards[2], save="m.sfit")


def test_equal_files_under_other_hive_keys_are_other_rows():
    paths = [write(f"t/day={day}/p.parquet", market()) for day in (1, 2)]
    model = streamfit.fit(paths[0], y="y")
    assert (
        model.update("t").n
        == streamfit.merge(model, streamfit.fit(paths[1], y="y")).n
        == 2 * model.n
    )


@pytest.mark.parametrize("checksummed", [True, False])
@pytest.mark.parametrize("role", [[], ["--remove"]])
def test_a_changed_file_is_refused(cli, monkeypatch, checksummed, role):
    if not checksummed:
        monkeypatch.setattr("streamfit.models.origins._CHECKSUM_BYTES", 0)
    path = Path("a.csv")
    path.write_bytes(b"x,y\n" + b"1,2\n2,5\n3,3\n" * 500_000)
    cli("fit", path, write("b.csv", {"x": [1], "y": [2]}), "-y", "y", "--save", "m.sfit")
    before, data = Path("m.sfit").read_bytes(), bytearray(path.read_bytes())
    data[500_000] = ord("9")  # between the samples
    path.write_bytes(data)
    done = cli("update", "m.sfit", *role, path, "--save", "m.sfit")
    assert (done.status, "a.csv has changed since" in done.err) == (1, True)
    assert Path("m.sfit").read_bytes() == before


def test_an_old_copy_makes_way_for_the_changed_file(shards):
    model = streamfit.fit(shards, y="y", precision="exact", save="m.sfit")
    shutil.copy("b.csv", "old.csv")
    write("b.csv", market(77))
    assert_same(
        model.update("b.csv", remove="old.csv"), streamfit.fit(shards, y="y", precision="exact")
    )


def test_a_file_is_taken_out_as_it_was_read():
    Path("a.csv").write_text("x,y\n1,2\n2,5\n3,-99\n4,3\n")
    Path("b.csv").write_text("x,y\n1,1\n2,-99\n5,3\n")
    model = streamfit.fit("a.csv", y="y", na_value="-99").update("b.csv", na_value=[])
    assert bits(model.update(remove="a.csv")) == bits(streamfit.fit("b.csv", y="y"))


@pytest.mark.parametrize("rows", [8, 20_000])
@pytest.mark.parametrize("wild", [(1e9, 0), (0, 1e9), (1e3, 1e3), (1e5, 0)])
def test_removing_wild_rows_keeps_the_digits_or_says_so(rows, wild):
    x, y = sample(rows, 1)
    write("base.parquet", named(x, y))
    x, y = sample(20_000, 1, seed=1)
    write("wild.parquet", named(x + wild[0], y + wild[1]))
    expected = streamfit.fit("base.parquet", y="y")
    try:
        found = expected.update("wild.parquet").update(remove="wild.parquet")
    except streamfit.DataError as error:
        assert "would leave fewer than 10 correct digits" in str(error)  # noqa: PT017
    else:
        assert found.coef == pytest.approx(expected.coef, rel=10.0 ** -min(found.digits, 12))
        assert found.digits >= 10
    exact = streamfit.fit(["base.parquet", "wild.parquet"], y="y", precision="exact")
    assert_same(
        exact.update(remove="wild.parquet"), streamfit.fit("base.parquet", y="y", precision="exact")
    )


def test_a_new_reference_level_is_noted(shards):
    first, second = (streamfit.fit(shard, "y ~ g") for shard in shards[:2])
    for model in (first.update(shards[1]), streamfit.merge(first, second)):
        assert "reference level of g is now 'a', not 'b'" in model.notes[0]


def test_shards_may_be_rank_deficient_and_order_their_columns_differently():
    x, y = sample(40, 2)
    x[:20, 1], x[20:, 1] = 3, 4
    rows = named(x, y)
    write("a.csv", {name: values[:20] for name, values in rows.items()})
    write("b.csv", {name.upper(): rows[name][20:] for name in ("y", "x1", "x0")})
    parts = [streamfit.fit(name, y="y", precision="exact") for name in ("a.csv", "b.csv")]
    assert [part.rank for part in parts] == [2, 2]
    assert_same(streamfit.merge(parts), streamfit.fit(rows, y="y", precision="exact"))


@pytest.mark.parametrize(
    ("command", "status", "phrase"),
    [
        ("merge a.sfit a.sfit", 1, "would count twice"),
        ("merge a.sfit both.sfit", 1, "both hold"),
        ("merge a.sfit weighted.sfit", 1, "differ in their weights"),
        ("merge a.sfit fewer.sfit", 1, "differ in their terms"),
        ("merge a.sfit b.sfit --save a.sfit", 2, "is an input"),
        ("merge a.sfit a.parquet", 1, "not a streamfit model"),
        ("update a.sfit --remove b.csv", 1, "is not in the model"),
        ("update a.sfit --remove a.parquet", 1, "No row would be left"),
        ("update a.sfit", 2, "Give the data"),
        ("update a.sfit b.csv -o b.csv", 2, "is an input"),
        ("refit a.sfit -x w", 1, "The saved model has no column 'w'"),
        ("refit a.sfit -f y~x0:x1", 1, "do not hold x0:x1"),
        ("refit a.sfit -f y~x0:g", 1, "do not hold g:x0"),
    ],
)
def test_refusals(cli, shards, command, status, phrase):
    formula = "y ~ x0 + x1 + g"
    streamfit.fit(shards[0], formula, save="a.sfit")
    streamfit.fit(shards[1], formula, save="b.sfit")
    streamfit.fit(shards[:2], formula, save="both.sfit")
    streamfit.fit(shards[1], formula, weights="w", save="weighted.sfit")
    streamfit.fit(shards[1], "y ~ x0 + g", save="fewer.sfit")
    done = cli(*command.split())
    assert (done.status, phrase in done.err) == (status, True), done.err


@pytest.mark.parametrize(
    ("saved", "wanted", "fresh"),
    [
        ({"y": "y"}, {"x": "x1"}, {"y": "y", "x": "x1"}),
        ({"y": "y"}, {"y": "x1"}, {"y": "x1"}),
        (
            {"y": "y"},
            {"no_intercept": True, "level": 0.5},
            {"y": "y", "no_intercept": True, "level": 0.5},
        ),
        ({"y": ["y", "w"], "x": ["x1", "x0"]}, {"y": "w"}, {"y": "w", "x": ["x1", "x0"]}),
        ({"formula": "y + log(w) ~ x0*g"}, {"y": "y"}, {"formula": "y ~ x0*g"}),
        ({"formula": "log(w) ~ x0*g"}, {"x": "x0"}, {"formula": "log(w) ~ x0"}),
        ({"formula": "y ~ x0*g + x1"}, {"formula": "x1 ~ C(g, ref='b') + y"}, None),
        ({"formula": "y ~ g*C(x0 > 0) + x0*x1"}, {"formula": "y ~ C(x0 > 0):g + x1:x0"}, None),
    ],
)
def test_refit(saved, wanted, fresh):
    rows = market(3000)
    del rows["x2"]
    path = write("a.parquet", rows)
    expected = streamfit.fit(path, precision="exact", **(fresh or wanted))
    streamfit.fit(path, precision="exact", save="m.sfit", **saved)
    path.unlink()
    assert_same(streamfit.load("m.sfit").refit(**wanted), expected)


def test_a_refitted_model_keeps_all_the_sums_and_their_rows(shards):
    options = {"y": "y", "x": ["x0", "x2"], "precision": "exact"}
    streamfit.fit(shards[0], **options).refit(x="x0", save="m.sfit")
    updated = streamfit.load("m.sfit").update(shards[1])
    assert "missing x2, which this model does not use" in updated.notes[0]
    assert_same(updated.refit(x=["x0", "x2"]), streamfit.fit(shards[:2], **options))


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_version_opens_whole(version):
    folder, houses = ROOT / "tests/formats", ROOT / "data_samples"
    model = streamfit.load(folder / f"{version}.sfit")
    expected = json.loads((folder / f"{version}.json").read_text())
    found = model.to_dict()
    for term in (*found["terms"], *expected["terms"]):
        del term["p_value"], term["lower"], term["upper"]  # their last bits depend on the machine
    assert {key: found[key] for key in expected} == expected

    options = {"weights": "area", "where": "distance > 1"}
    fresh = streamfit.fit(
        [houses / "houses.csv", houses / "new_houses.parquet"], model.formula, **options
    )
    model.update(houses / "new_houses.parquet", save="m.sfit")
    assert streamfit.load("m.sfit").coef == pytest.approx(fresh.coef, nan_ok=True)
    simpler = streamfit.fit(houses / "houses.csv", "log(price) ~ district", **options)
    np.testing.assert_allclose(
        model.refit("log(price) ~ district").predict(houses / "houses.csv"),
        simpler.predict(houses / "houses.csv"),
    )


@pytest.mark.parametrize("kind", ["effects", "groups", "folds", "glm"])
def test_every_kind_of_saved_model_opens_whole(kind):
    model = streamfit.load(ROOT / f"tests/formats/2-{kind}.sfit")
    expected = json.loads((ROOT / f"tests/formats/2-{kind}.json").read_text())
    table = model.table()
    assert [table[name].to_pylist() for name in ("estimate", "std_error")] == expected["numbers"]
    assert model.predict(ROOT / "data_samples/new_houses.parquet")[:3] == pytest.approx(
        expected["predictions"]
    )
    if kind in ("groups", "folds"):
        np.testing.assert_allclose(model.refit(y="price").table()["estimate"], table["estimate"])


def test_an_oversized_model_is_refused_at_once(cli):
    with open("m.sfit", "wb") as file:
        file.truncate(10**13)
    assert "half of this machine's memory" in cli("show", "m.sfit").err
