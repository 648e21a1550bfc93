"""Every algorithm in the catalogue, through a pipeline file and the command."""

import json

import pytest

import dalgo
from dalgo.algorithms.catalogue import ALGORITHMS
from tests.helpers import assert_close, assert_same, write_files
from tests.subjects import subject_named


@pytest.mark.parametrize("algorithm", list(ALGORITHMS))
def test_the_command_gives_the_model_that_python_does(algorithm, cli, tmp_path):
    tested = subject_named(algorithm)
    write_files(tmp_path / "rows", tested.subject.frame(300))
    rows, step = dalgo.read(tmp_path / "rows"), tested.subject.step
    model = tested.fit(rows)
    keys = {key: value for key, value in tested.options().items() if value is not None}
    if "items" not in keys and "features" in tested.new().with_params({}).keys_taken():
        keys.setdefault("features", {"except": []})
    pipeline = {
        "sources": {"rows": "rows"},
        "models": {"m": {"from": "rows", "algorithm": tested.name, "params": tested.subject.params, **keys}},
        "outputs": {"m": "m.dalgo"} | {f"m.{name}": f"out/{name}" for name in model.table_names()},
    }
    if step:
        pipeline["tables"] = {"applied": {"from": "rows", "steps": [{step: {"model": "m"}}]}}
        pipeline["outputs"]["applied"] = "applied"
    (tmp_path / "p.yaml").write_text(json.dumps(pipeline))

    for action in ("check", "run"):
        result = cli(action, tmp_path / "p.yaml")
        assert result.exit_code == 0, result.output

    saved = dalgo.load(tmp_path / "m.dalgo")
    assert_same(saved, model, 0, saved.table_names())
    for name in model.table_names():
        assert (
            dalgo.read(tmp_path / "out" / name).to_arrow().num_rows == model.table(name).to_arrow().num_rows
        )
    if step:
        found, expected = dalgo.read(tmp_path / "applied"), getattr(rows, step)(model)
        assert_close(found.to_pandas(), expected.to_pandas(), 0)
