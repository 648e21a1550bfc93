"""Generate the data, time dalgo beside its rivals, and write the tables in docs/benchmarks.md."""

import argparse
import json
import re
from pathlib import Path

from benchmarks import cluster, etl, models, patterns, startup, supervised, trees, unsupervised
from benchmarks.harness import measure

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results", HERE.parent / "docs" / "benchmarks.md"
SECTIONS = {
    "models": models.WORKLOADS,
    "supervised": supervised.WORKLOADS,
    "unsupervised": unsupervised.WORKLOADS,
    "trees": trees.WORKLOADS,
    "patterns": patterns.WORKLOADS,
    "tables": etl.WORKLOADS,
    "cluster": cluster.WORKLOADS,
    "startup": startup.WORKLOADS,
}
WORKLOADS = {name: workload for section in SECTIONS.values() for name, workload in section.items()}


def table(results):
    lines = [
        "| Work | Contender | Seconds | Against dalgo | Peak GB | Passes | Quality |",
        "| --- | --- | ---: | ---: | ---: | ---: | --- |",
    ]
    for name, found in results.items():
        workload = WORKLOADS[name]
        for index, (contender, figures) in enumerate(found.items()):
            ratio = figures["seconds"] / found["dalgo"]["seconds"]
            cells = [
                "" if index else workload.title,
                contender + " (one run)" * (contender in workload.once),
                f"{figures['seconds']:.3g}",
                "" if contender.startswith("dalgo") else f"**{ratio:.1f}x**",
                f"{figures['peak'] / 1e9:.2f}",
                str(figures["passes"] or ""),
                workload.quality_name
                and f"{figures['quality']:.8g}" + ("" if index else f" ({workload.quality_name})"),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def publish(new):
    page = PAGE.read_text()
    for section, workloads in SECTIONS.items():
        file = RESULTS / f"{section}.json"
        results = (json.loads(file.read_text()) if file.exists() else {}) | new
        results = {name: results[name] for name in workloads if name in results}
        if new.keys() & workloads.keys():
            file.write_text(json.dumps(results, indent=1) + "\n")
        text = table(results)
        page = re.sub(
            f"(?s)(?<=<!-- {section} -->\n).*?(?=<!-- end -->)",
            lambda _, text=text: text + "\n",
            page,
            count=1,
        )
    PAGE.write_text(page)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORK", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--only", nargs="+", metavar="RIVAL", help="leave out the other rivals, and do not write the docs"
    )
    parser.add_argument(
        "--tiny", action="store_true", help="a thousandth of the data, once; does not write the docs"
    )
    parser.add_argument("--data", type=Path, default=HERE / "data", help="where generated data is kept")
    options = parser.parse_args()
    for name in options.names:
        if name not in WORKLOADS:
            parser.error(f"unknown work {name!r}")
    for name in options.names or WORKLOADS:
        workload = WORKLOADS[name]
        contenders = [
            each for each in workload.contenders if each in ("dalgo", *(options.only or workload.contenders))
        ]
        path = workload.data(options.data.absolute(), 0.001 if options.tiny else 1)
        result = {name: measure(workload, path, contenders, 1 if options.tiny else workload.repeats)}
        print(table(result).split("\n", 2)[2], flush=True)
        if not (options.tiny or options.only):
            publish(result)


if __name__ == "__main__":
    main()
