"""Run the algorithms on data larger than memory, and write the tables in docs/scale.md."""

import argparse
import json
import re
import resource
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

import dalgo
from benchmarks.harness import Workload, measure
from benchmarks.scale_cases import APPLIED, CASES, CENTRAL, LARGEST
from benchmarks.scale_data import FILE_BYTES, POINTS
from benchmarks.sessions import run_command

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results" / "scale.json", HERE.parent / "docs" / "scale.md"
LAYOUT_ROWS = 2_000_000


def pipeline(name, case, path, step):
    model = {"from": "rows", "algorithm": name, "params": case.params, **case.keys}
    described = {"sources": {"rows": str(path)}, "models": {"m": model}, "outputs": {"m": "m.dalgo"}}
    if step:
        # A check of a new column makes the step run on every row, with no output to fill the disk.
        added = "prediction" if step == "predict" else "component_0"
        steps = [{step: {"model": "m"}}]
        described["tables"] = {"applied": {"from": "rows", "steps": steps, "checks": [{"not_null": [added]}]}}
    return described


@contextmanager
def watched_spill():
    """Gives a list that ends with the most disk that this process's children held in unnamed files."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            sizes = {}
            for child in psutil.Process().children():
                with suppress(OSError):
                    for descriptor in Path(f"/proc/{child.pid}/fd").iterdir():
                        with suppress(OSError):
                            if (status := descriptor.stat()).st_nlink == 0:
                                sizes[status.st_ino] = 512 * status.st_blocks
            peak[0] = max(peak[0], sum(sizes.values()))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def under_limit(name, parent, scale, cases, size, limit, applied):
    case, size = cases[name], int(size * scale)
    path = case.data.folder(parent, size)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pipeline.yaml")
        file.write_text(json.dumps(pipeline(name, case, path, applied.get(name))))
        before = _children_seconds()
        with watched_spill() as spill:
            printed, peak = run_command("run", file, "--json", "--memory-limit", limit)
        seconds = _children_seconds() - before
        quality = case.quality(dalgo.load(file.with_name("m.dalgo")), case.data.unseen())
    return {
        "rows": case.data.rows(size),
        "peak": peak,
        "limit": limit,
        "spill": spill[0],
        "passes": json.loads(printed)["nodes"]["m"]["passes"],
        "seconds": seconds,
        "quality": float(quality),
    }


def _limited_table(cases, applied, results):
    yield "| Algorithm | Parameters | Million rows | Peak MB | Disk GB | Passes | CPU seconds | Quality |"
    yield "| --- | --- | ---: | ---: | ---: | ---: | ---: | --- |"
    for name, found in results.items():
        over = " **over**" * (found["peak"] > found["limit"])
        then = f" and `{applied[name]}`" if name in applied else ""
        yield (
            f"| `{name}`{then} | {_in_words(cases[name].params)} | {found['rows'] / 1e6:.3g} "
            f"| {found['peak'] / 1e6:,.0f}{over} | {found['spill'] / 1e9:.1f} | {found['passes']} "
            f"| {found['seconds']:.0f} | {found['quality']:.3g} ({cases[name].quality_name}) |"
        )


def _in_words(value):
    if isinstance(value, list):
        return f"[{', '.join(map(_in_words, value))}]"
    if not isinstance(value, dict):
        return str(value)
    if "algorithm" in value:
        return f"{value['algorithm']}({_in_words(value['params'])})"
    return ", ".join(f"{key}={_in_words(each)}" for key, each in value.items())


@contextmanager
def fitting(name, path):
    from dalgo.algorithms.catalogue import find_algorithm

    case = CASES[name]

    def job():
        model = find_algorithm(name)(**case.params).fit(dalgo.read(path), **case.keys)
        return None, model.report_.passes

    yield job


@contextmanager
def etl(path):
    def job():
        rows = dalgo.read(path).filter("x0 > -1").derive(total="x1 + x2")
        rows.write(Path(folder, "rows"))
        return None, None

    with tempfile.TemporaryDirectory() as folder:
        yield job


def _timed(contender, paths):
    """The harness's figures for each input."""
    workload = Workload("", None, {"dalgo": contender}, lambda *_: 0, "")
    return [measure(workload, path, ["dalgo"], workload.repeats)["dalgo"] for path in paths]


def growth(name, parent, scale):
    data, sizes = CASES[name].data, [int(times * 2 * FILE_BYTES * scale) for times in (1, 10)]
    return _timed(partial(fitting, name), [data.folder(parent, size) for size in sizes])


def layout(name, parent, scale):
    rows, many = int(LAYOUT_ROWS * scale), int(10_000 * scale)
    paths = [POINTS.cut(parent, rows, files) for files in (16, 1, many)]
    return _timed(etl if name == "etl" else partial(fitting, name), paths)


def _timed_table(titles, results):
    yield f"| Work | {' | '.join(titles)} |"
    yield "| --- |" + " ---: |" * len(titles)
    for name, (first, *others) in results.items():
        ratios = ["", *(f" (**{each['seconds'] / first['seconds']:.1f}x**)" for each in others)]
        cells = [
            f"{each['seconds']:.2f} s{ratio}, {each['peak'] / 1e9:.2f} GB"
            for each, ratio in zip([first, *others], ratios, strict=True)
        ]
        yield f"| `{name}` | {' | '.join(cells)} |"


def _limited(cases, files, limit, applied):
    run = partial(under_limit, cases=cases, size=files * FILE_BYTES, limit=limit, applied=applied)
    return cases, run, partial(_limited_table, cases, applied)


#: For each section: its works, how to measure one, and how to show the results.
SECTIONS = {
    "limit": _limited(CASES, 20, 600 * 10**6, APPLIED),
    "machine": _limited(LARGEST, 220, 4 * 10**9, {}),
    "growth": (CENTRAL, growth, partial(_timed_table, ["240 MB", "2.4 GB"])),
    "layout": (
        ["kmeans", "etl"],
        layout,
        partial(_timed_table, ["16 files", "One row group", "10,000 files"]),
    ),
}


def publish(section, name, found):
    names, _, show = SECTIONS[section]
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    known = results.get(section, {}) | {name: found}
    results[section] = {each: known[each] for each in names if each in known}
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    text = "\n".join(show(results[section])) + "\n"
    between = f"(?s)(?<=<!-- {section} -->\n).*?(?=<!-- end -->)"
    PAGE.write_text(re.sub(between, lambda _: text, PAGE.read_text(), count=1))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("section", choices=SECTIONS)
    parser.add_argument("names", nargs="*", metavar="WORK", help="by default, all of the section's")
    parser.add_argument(
        "--tiny", action="store_true", help="a thousandth of the data; does not write the docs"
    )
    parser.add_argument("--data", type=Path, default=HERE / "data", help="where generated data is kept")
    options = parser.parse_args()
    names, run, show = SECTIONS[options.section]
    for name in options.names:
        if name not in names:
            parser.error(f"unknown work {name!r}; expected one of: {', '.join(names)}")
    for name in options.names or names:
        found = run(name, options.data.absolute(), 0.001 if options.tiny else 1)
        print(list(show({name: found}))[-1], flush=True)
        if not options.tiny:
            publish(options.section, name, found)


if __name__ == "__main__":
    main()
