"""What a run has to do, and why: its fingerprints beside the records of earlier runs."""

from collections.abc import Sequence
from typing import Any

from dalgo.pipeline.definitions import Definition, Pipeline
from dalgo.pipeline.destinations import destinations_of
from dalgo.pipeline.fingerprints import Fingerprints
from dalgo.pipeline.results import NodeResult, Published
from dalgo.pipeline.spec import OutputSpec
from dalgo.pipeline.stamps import MISSING, listed, stamp, unrepeatable
from dalgo.pipeline.state import State


class Changes:
    def __init__(self, pipeline: Pipeline, state: State, force: bool, only: Sequence[str]) -> None:
        self._state, chosen = state, set(map(pipeline.node_of, only) if only else pipeline.nodes)
        #: Those that this run is about.
        self.nodes = pipeline.needed_by(chosen)
        self.outputs = {
            name: each for name, each in pipeline.outputs.items() if pipeline.node_of(name) in chosen
        }
        self.destinations = destinations_of(pipeline)
        self.forced = chosen if force else set()
        # A forced node is changed for good, so that nothing that was made from it before is served again.
        state.record("forced", {name: unrepeatable() for name in self.forced})
        self.prints = Fingerprints(pipeline, (node.name for node in self.nodes), state.records("forced"))
        self._nodes, self._outputs = state.records("node"), state.records("output")
        #: What the cache knows each model by. Behind a gate, the tables may use another.
        self.model_keys: dict[str, str] = {}
        # First, since dropping a staged link to an output's file changes its stamp.
        for name in self.outputs:
            self.destinations[name].remove_abandoned()
        #: Of each output as it is now.
        self.stamps = {name: stamp(listed(self.destinations[name].location)) for name in self.outputs}

    def node_reason(self, name: str) -> str:
        """Why a node is not as it was when it last ran; empty if it is."""
        if name in self.forced:
            return "--force"
        return self.prints.reason(name, self._nodes.get(name, {}).get("ingredients"))

    def checks_reason(self, name: str) -> str:
        if self._nodes.get(name, {}).get("checks") == self.prints.of_checks(name):
            return ""
        return (
            "its checks depend on the time" if name in self.prints.volatile_checks else "its checks changed"
        )

    def table_reason(self, name: str) -> str:
        output = self.outputs.get(name)
        return (
            self.node_reason(name)
            or self.checks_reason(name)
            or (self.output_reason(output) if output else "")
        )

    def output_reason(self, output: Definition[OutputSpec]) -> str:
        record, found = self._outputs.get(output.name), self.stamps[output.name]
        if found == MISSING:
            return "its output is missing"
        if record is None or record["fingerprint"] != self._of_output(output):
            return "its output is new or changed"
        return "" if record["stamp"] == found else "its output was altered"

    def was_removed(self, name: str) -> bool:
        """Of an output that has been published."""
        return name in self._outputs and self.stamps[name] == MISSING

    def stale_tables(self) -> list[str]:
        return [node.name for node in self.nodes if node.kind != "model" and self.table_reason(node.name)]

    def stale_outputs(self) -> list[Definition[OutputSpec]]:
        return [each for each in self.outputs.values() if self.output_reason(each)]

    def _of_output(self, output: Definition[OutputSpec]) -> str:
        content = self.model_keys.get(output.name) or self.prints.result_of(output.name.partition(".")[0])
        return self.prints.of_output(output, content)

    def last_result(self, name: str) -> NodeResult:
        return NodeResult.from_json(self._nodes[name]["result"])

    def last_published(self, name: str) -> Published:
        return Published(self.destinations[name].location, *self._outputs[name]["published"]).unchanged()

    def record_nodes(self, results: dict[str, NodeResult]) -> None:
        """These have run to their end, and passed their checks."""
        records = {
            name: {
                "ingredients": self.prints.ingredients(name),
                "checks": self.prints.of_checks(name),
                "result": result.to_json(),
            }
            for name, result in results.items()
        }
        self._state.record("node", records)

    def record_outputs(self, written: dict[str, Published]) -> None:
        """They are in place."""
        records: dict[str, Any] = {}
        for name, published in written.items():
            self.stamps[name] = stamp(listed(published.path))
            fingerprint = self._of_output(self.outputs[name])
            records[name] = {
                "fingerprint": fingerprint,
                "stamp": self.stamps[name],
                "published": published[1:],
            }
        self._state.record("output", records)
