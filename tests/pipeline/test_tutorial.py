import json
import re
import runpy
import shlex
from pathlib import Path

from ruamel.yaml import YAML

import dalgo
from tests.helpers import ROOT


def test_the_tutorial_can_be_followed(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    yaml, pipeline = YAML(typ="safe", pure=True), {}
    for language, text in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text()):
        if language == "yaml":
            pipeline |= {key: pipeline.get(key, {}) | value for key, value in yaml.load(text).items()}
            Path("late.yaml").write_text(json.dumps(pipeline))
        elif language == "python":
            Path("sample.py").write_text(text)
            runpy.run_path("sample.py")
        for line in text.splitlines() if language == "sh" else ():
            result = cli(*shlex.split(line)[1:])
            assert result.exit_code == 0, (line, result.output)
    runs = json.loads(cli("history", "late.yaml", "--json").stdout)[::-1]
    ran = [{name for name, node in run["nodes"].items() if node["status"] == "ran"} for run in runs]
    assert ran[1:4] == [{"lateness", "scored"}, set(), {"labelled", "lateness", "scored"}] and ran[-1] == {
        "scored"
    }
    assert dalgo.read("out/scored").count() == dalgo.read("out/labelled.parquet").count()
