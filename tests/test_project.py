"""The docs' code runs, the generated page is current, and the benchmarks start."""

import json
import re
import runpy
import subprocess
import sys

import pytest

import dalgo
from benchmarks import sweep_works
from dalgo.algorithms.catalogue import ALGORITHMS
from dalgo.cli.reference import as_markdown
from dalgo.learning.validation import validate
from dalgo.pipeline.document import Document
from dalgo.pipeline.examples import write_example
from dalgo.pipeline.spec import FileSpec, TableSpec
from dalgo.pipeline.steps import Step
from tests.helpers import ROOT, write_text

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


def test_the_algorithm_reference_is_current():
    assert (ROOT / "docs/algorithms.md").read_text() == as_markdown(None), (
        "dalgo algorithms --markdown writes it"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_samples_run(page, tmp_path, monkeypatch):
    for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
    if page.name == "tutorial.md":  # its samples build on one another, and have their own test
        return
    monkeypatch.chdir(tmp_path)
    write_example("daily", tmp_path)
    for text in blocks(page, "yaml"):
        sample = write_text(tmp_path / "sample.yaml", f"steps:\n{text}" if text.startswith("- ") else text)
        if "sources:" in text:
            day = {"start": "2013-01-01", "end": "2013-01-02"} if "$start" in text else {}
            assert all(each.rows != 0 for each in dalgo.run(sample, day).outputs.values())
        elif text.startswith("- "):
            validate(TableSpec, Document(sample).data | {"from": "flights"})
        else:
            validate(FileSpec, Document(sample).data)
    (tmp_path / "sample.py").write_text("\n".join(blocks(page, "python")))
    runpy.run_path("sample.py")


def test_the_benchmarks_run(tmp_path):
    works = [
        "kmeans-20",
        "logistic-10",
        "etl",
        "tpch-3",
        "help",
        "--only",
        "scikit-learn",
        "DuckDB",
        "Dask DataFrame",
    ]
    command = [sys.executable, "-m", "benchmarks", "--tiny", "--data", tmp_path, *works]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    qualities = [
        float(found) for found in re.findall(r"\| ([\d.e+]+)(?: \(.*\))? \|$", printed.stdout, re.MULTILINE)
    ]
    for ours, *theirs in (qualities[:2], qualities[2:4], qualities[4:7], qualities[7:10]):
        assert theirs == pytest.approx([ours] * len(theirs), rel=1e-4) and theirs


def test_the_sweep_covers_the_catalogue_and_resumes(tmp_path):
    assert set(sweep_works.ALGORITHMS) == set(ALGORITHMS) and set(sweep_works.STEPS) == set(Step.model_fields)
    file = tmp_path / "results.json"
    file.write_text(json.dumps({"small": {"sort:": {"rival": {"step": 1000.0}}}}))
    options = ["--data", tmp_path, "--results", file, "--shapes", "small", "--places", "threads", "rival"]
    command = [sys.executable, "-m", "benchmarks.sweep", "sort:", *options]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    found = json.loads(file.read_text())["small"]["sort:"]
    assert found["rival"] == {"step": 1000.0} and found["threads"]["step"] > 0
    assert re.search(r"^\| sort \| \d+ \| [\d.]+x \|", printed.stdout, re.MULTILINE)
