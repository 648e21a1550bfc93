"""Each deployment passes its real schema or parser, and fails it once a mistake is put in."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import typer
import yaml
from distributed.cli import dask_scheduler, dask_worker

from dalgo.cli.main import app
from tests.deploy.files import documents, text_of
from tests.helpers import ROOT

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
KUBERNETES = "1.33"
CRD = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskcluster.yaml"


def shipped(package, path):
    # dask-kubernetes is kept off the path, where it would need its many dependencies.
    for found in metadata.distributions(name=package, path=[*sys.path, f"{sys.prefix}/schemas"]):
        return Path(found.locate_file(path)).read_text()
    pytest.skip(f"{package} is not installed; see .ci/run")


def closed(schema):
    """As `kubectl apply` reads a custom resource's schema: an unknown key is an error."""
    if not isinstance(schema, dict):
        return schema
    shut = schema.get("type") == "object" and "properties" in schema
    strict = {"additionalProperties": False} if shut else {}
    return strict | {key: closed(value) for key, value in schema.items()}


@cache
def cluster_schema():
    definition = yaml.load(shipped("dask-kubernetes", CRD), LOADER)
    schema = closed(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
    return schema | {"additionalProperties": True}  # apiVersion, kind and metadata are implied


def validate_compose(text, _):
    schema = json.loads(
        shipped("check-jsonschema", "check_jsonschema/builtin_schemas/vendor/compose-spec.json")
    )
    jsonschema.validators.validator_for(schema)(schema).validate(*documents(text))


def validate_cluster(text, _):
    jsonschema.Draft4Validator(cluster_schema()).validate(documents(text)[0])


def validate_resources(text, _):
    for resource in documents(text)[1:]:
        kubernetes_validate.validate(resource, KUBERNETES, strict=True)


def validate_settings(text, _):
    schema = yaml.load(
        shipped("distributed", "distributed/distributed-schema.yaml"),
        LOADER,
    )
    jsonschema.Draft7Validator(closed(schema)).validate(*documents(text))


def validate_unit(text, folder):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    unit = folder / "dalgo@trial.service"
    unit.write_text(text.replace("/opt/dalgo/bin/dalgo", sys.executable))  # it looks for the program
    command = ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode and unit.name not in done.stderr, done.stderr


def validate_dockerfile(text, _):
    """The parser is Docker's own. It gives no arguments to an instruction that it does not know."""
    for instruction in pytest.importorskip("dockerfile").parse_string(text):
        assert any(instruction.value), f"unknown instruction {instruction.cmd}"
        if instruction.cmd == "COPY" and (source := instruction.value[0]) != ".":
            assert (ROOT / source).exists() and f"!{source}\n" in (ROOT / ".dockerignore").read_text(), source
        if instruction.cmd == "RUN":
            done = subprocess.run(["sh", "-n", "-c", *instruction.value], capture_output=True, text=True)
            assert not done.returncode, done.stderr


CASES = [
    (validate_compose, "compose.yaml", ("read_only: true\n", "readonly: true\n"), "readonly"),
    (validate_cluster, "kubernetes.yaml", ("startupProbe", "startProbe"), "startProbe"),
    (validate_resources, "kubernetes.yaml", ("policyTypes", "policyType"), "policyType"),
    (validate_settings, "dask.yaml", ("require-encryption", "requires-encryption"), "requires-encryption"),
    (validate_unit, "dalgo@.service", ("ProtectSystem=strict", "ProtectSystem=stric"), "stric"),
    (validate_dockerfile, "Dockerfile", ("WORKDIR", "WORKDIRECTORY"), "WORKDIRECTORY"),
]


@pytest.mark.parametrize(("validate", "name", "mistake", "named"), CASES, ids=[c[0].__name__ for c in CASES])
def test_it_is_valid_and_a_mistake_is_found(validate, name, mistake, named, tmp_path):
    validate(text_of(name), tmp_path)
    spoiled = text_of(name, mistake)
    with pytest.raises(
        (jsonschema.ValidationError, kubernetes_validate.ValidationError, AssertionError), match=named
    ):
        validate(spoiled, tmp_path)


def values_of(key, data):
    if isinstance(data, dict):
        return [data[key]] if key in data else values_of(key, list(data.values()))
    return [found for each in data for found in values_of(key, each)] if isinstance(data, list) else []


def test_every_command_parses_and_opens_no_plain_port_to_the_network():
    commands = [
        *values_of("command", documents(text_of("compose.yaml")) + documents(text_of("kubernetes.yaml"))),
        *map(shlex.split, re.findall(r"(?m)^ExecStart=/opt/dalgo/bin/(.*)", text_of("dalgo@.service"))),
        *map(shlex.split, re.findall(r"(?m)^RUN (dalgo .*)", text_of("Dockerfile"))),
    ]
    assert len(commands) == 8
    parsers = {
        "dask": {"scheduler": dask_scheduler.main, "worker": dask_worker.main},
        "dalgo": typer.main.get_command(app).commands,
    }
    for program, name, *arguments in commands:
        options = parsers[program][name].make_context(name, arguments).params
        if program == "dask":
            assert options["dashboard_address"] == "127.0.0.1:0" and not options["preload_argv"]
        assert (options.get("scheduler") or "tls://").startswith("tls://")
    assert not values_of("ports", documents(text_of("compose.yaml")))


def test_the_image_is_not_run_as_root():
    (user,) = re.findall(r"(?m)^USER (\d+):", text_of("Dockerfile"))  # runAsNonRoot needs a number
    assert int(user) and set(values_of("fsGroup", documents(text_of("kubernetes.yaml")))) == {int(user)}
