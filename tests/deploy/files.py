"""The deployments, as data."""

from ruamel.yaml import YAML

from tests.helpers import ROOT

DEPLOY = ROOT / "deploy"


def text_of(name, mistake=("", "")):
    """`mistake` is some of its text, and what to put there."""
    text = (DEPLOY / name).read_text()
    assert mistake[0] in text
    return text.replace(*mistake)


def documents(text):
    return list(YAML(typ="safe").load_all(text))
