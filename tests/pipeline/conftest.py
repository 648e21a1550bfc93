import pytest
from typer.testing import CliRunner

from dalgo.cli.main import app
from tests.helpers import blobs, write_files, write_text

PIPELINE = """
name: demo
params:
  cut: 0
  k: 2
sources:
  points: data
tables:
  labelled:
    from: points
    steps:
      - derive:
          high: a + b > $cut
  scored:
    from: labelled
    steps:
      - predict: {model: rule, as: guess, probability: p}
      - transform: {model: groups, prefix: to_}
models:
  rule:
    from: labelled
    algorithm: logistic_regression
    features: [a, b, kind]
    target: high
    params: {C: 10, tol: 1e-6}
    holdout: 0.2
    checks: [accuracy > 0.9]
  groups:
    from: points
    algorithm: kmeans
    features: {except: [kind]}
    seed: 3
    params: {n_clusters: $k}
outputs:
  scored: out/scored
  rule: out/rule.dalgo
  groups.centers: out/centers.csv
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the pipeline above, with each old text replaced by the new one after it."""
    points, labels = blobs(600, 2, apart=1)
    write_files(tmp_path / "data", {"a": points[:, 0], "b": points[:, 1], "kind": labels.astype(str)}, [300])
    monkeypatch.chdir(tmp_path)

    def write(*edits):
        text = PIPELINE
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1)
        return write_text(tmp_path / "p.yaml", text)

    write()
    return write


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
