"""What every algorithm in the catalogue must do. `tests/subjects.py` says how each is fitted."""

import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dalgo
from dalgo.engine import store
from dalgo.learning.options import FitOptions
from dalgo.learning.saving import VERSION
from tests.helpers import ROOT, assert_close, assert_same, results, write_files
from tests.subjects import subject_named


def held_out(tested):
    return {"holdout": 0.2, "scale": "standard"} if tested.takes_features else {}


def test_threads_equal_a_cluster_bit_for_bit(tested, on_cluster, small_blocks, tmp_path):
    table = dalgo.read(write_files(tmp_path, tested.subject.frame(900), range(300, 900, 300)))
    here = tested.fit(table, **held_out(tested))
    with on_cluster():
        there = tested.fit(table, **held_out(tested))
        applied = tested.applied(there, table)
    assert_same(there, here, 0)
    assert_close(applied, tested.applied(here, table), 0)


def test_the_layout_of_files_changes_only_rounding(tested, tmp_path, request):
    frame = tested.subject.frame(700)
    whole = tested.fit(dalgo.read(write_files(tmp_path / "one", frame)), **held_out(tested))
    rows = len(frame)
    cuts = [0, 0, 1, rows // 3, rows // 3, rows - 2, rows]
    folder = write_files(tmp_path / "many", frame, cuts, row_group_size=rows // 11 + 1, use_dictionary=False)
    request.getfixturevalue("small_blocks")
    assert_same(tested.fit(dalgo.read(folder), **held_out(tested)), whole, tested.subject.tolerance)


def test_blocks_left_empty_by_a_filter_change_nothing(tested, small_blocks):
    frame = tested.subject.frame(700)
    frame = frame.assign(row=range(len(frame)))
    kept = dalgo.table(frame).filter("row % 400 >= 250").drop("row")
    model = tested.fit(kept)
    assert_same(
        model,
        tested.fit(frame[frame.row % 400 >= 250].drop(columns="row").reset_index(drop=True)),
        tested.subject.tolerance,
    )
    assert len(tested.applied(model, kept.filter("false"))) == 0


def test_spilled_blocks_give_the_same_bits(tested, small_blocks, monkeypatch):
    frame = tested.subject.frame(300)
    expected = tested.fit(frame)
    monkeypatch.setattr(store, "resident_bytes", lambda: float("inf"))
    assert_same(tested.fit(frame), expected, 0)


def test_a_saved_model_comes_back_whole(tested, tmp_path):
    frame = tested.subject.frame(700)
    model = tested.fit(frame, **held_out(tested))
    model.save(tmp_path / "model.dalgo")
    loaded = dalgo.load(tmp_path / "model.dalgo")
    assert_same(loaded, model, 0, loaded.table_names())
    assert (type(loaded), repr(loaded), str(loaded.report_)) == (
        type(model),
        repr(model.with_params({})),
        str(model.report_),
    )
    for copy in (loaded, pickle.loads(pickle.dumps(model))):  # noqa: S301
        assert_close(tested.applied(copy, frame), tested.applied(model, frame), 0)
    loaded.save(tmp_path / "again.dalgo")
    assert (tmp_path / "again.dalgo").read_bytes() == (tmp_path / "model.dalgo").read_bytes()
    with zipfile.ZipFile(tmp_path / "model.dalgo") as archive:
        assert json.loads(archive.read("model.json"))["version"] == VERSION
        assert {name.rsplit(".")[-1] for name in archive.namelist()} <= {"json", "npy", "arrow"}


def test_models_saved_by_earlier_releases_give_what_they_did(tested):
    paths = sorted((ROOT / "tests/fixtures").glob(f"{tested.name}-v*.dalgo"))
    assert paths, f"python -m tests.subjects {tested.name} saves one"
    for path in paths:
        model, stored = dalgo.load(path), pd.read_parquet(path.with_suffix(".parquet"))
        inputs = stored[[name for name in stored if name in tested.subject.frame(120)]]
        found = tested.applied(model, inputs)
        assert_close(found, dalgo.table(stored).to_pandas()[found.columns], 1e-6) if found.size else None
        assert len(results(model)["metrics"])


def test_what_is_declared_is_what_a_fit_gives(tested):
    frame = tested.subject.frame(700)
    model, before, table = tested.fit(frame), frame.copy(), dalgo.table(frame)
    outline = tested.new().outline(table.schema, FitOptions(**tested.options()))
    assert list(model.report_.metrics) == outline.metric_names()
    assert set(model.report_.metrics) <= set(model.metrics) and set(model.table_names()) <= {
        *model.tables,
        "metrics",
        "folds",
    }
    assert model.report_.passes >= 1 and tested.name in str(model.report_)
    assert outline.table_names() == model.table_names()
    for name in model.table_names():
        assert outline.table_schema(name) in (None, model.table(name).to_arrow().schema)
    if step := tested.subject.step:
        assert getattr(table, step)(outline).schema == getattr(table, step)(model).to_arrow().schema
    pd.testing.assert_frame_equal(frame, before)


def test_scikit_learns_conventions(tested):
    unfitted = tested.new(random_state=np.int64(3))
    assert repr(clone(unfitted)) == repr(unfitted)
    assert [parameter.name for parameter in unfitted.parameters()] == list(unfitted.get_params(deep=False))
    with pytest.raises(dalgo.NotFittedError):
        unfitted.table("metrics")
    with pytest.raises(dalgo.UsageError, match="Did you mean 'random_state'"):
        unfitted.set_params(random_stat=1)
    with pytest.raises(dalgo.UsageError, match="for `random_state`, found -1"):
        tested.new(random_state=-1).fit(tested.subject.frame(120), **tested.options())
    assert unfitted.fit(tested.subject.frame(120), **tested.options()) is unfitted


def test_damaged_and_newer_model_files_are_refused(tmp_path):
    path = tmp_path / "model.dalgo"
    subject_named("kmeans").fit().save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(dalgo.DataError, match="not a dalgo model, or is damaged"):
        dalgo.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps({"format": "dalgo model", "version": 99}))
    with pytest.raises(dalgo.DataError, match="model format 99"):
        dalgo.load(path)
