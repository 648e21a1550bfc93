"""Time every algorithm and step at four shapes and in four places, and write the tables in docs/sweep.md.

Each figure is saved as it comes, and a run measures only those that are missing.
"""

import argparse
import json
import math
import re
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq

from benchmarks import sweep_data
from benchmarks.etl import duckdb_write
from benchmarks.harness import warm_process
from benchmarks.models import load_points
from benchmarks.sessions import dask_cluster, run_command
from benchmarks.sweep_data import SHAPES, Shape, generate
from benchmarks.sweep_works import ALGORITHMS, STEPS

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results" / "sweep.json", HERE.parent / "docs" / "sweep.md"
PLACES = ("threads", "rival", "command", "workers")
#: Works share names, so a step's has a colon, as in a pipeline.
WORKS = [*ALGORITHMS, *(f"{name}:" for name in STEPS)]
_WARM_UP, _TWO_TASKS = Shape(300, 4, 1), Shape(300_000, 4, 4)
_LONG = 0.6  # seconds
_WORKS_IN_A_COMMAND = 25


def _spec(work):
    return STEPS[work[:-1]] if work.endswith(":") else ALGORITHMS[work]


def _actions(work):
    return ["step"] if work.endswith(":") else ["fit", "predict"][: 1 + bool(ALGORITHMS[work].step)]


def _has_rival(work, shape_name):
    spec = _spec(work)
    return work.endswith(":") or (spec.rival is not None and shape_name in spec.rival.shapes)


def _models_for(works):
    return [_spec(work).step for work in works if work in ("predict:", "transform:")]


def _inputs(folder, shape, work):
    return generate(folder, _spec(work).data, shape), sweep_data.lookup(folder, shape)


# Contenders. Each job takes a work, an action and a shape, and gives False if it has no such action.


@contextmanager
def dalgo_jobs(folder, where=nullcontext):
    import dalgo
    from dalgo.algorithms.catalogue import find_algorithm
    from dalgo.pipeline.steps import Step

    models = {}

    def job(work, action, shape):
        path, lookup = _inputs(folder, shape, work)
        rows, spec = dalgo.read(path), _spec(work)
        if action == "fit":
            models[work, shape] = find_algorithm(work)(**spec.params).fit(rows, **spec.keys)
        elif action == "predict":
            applied = getattr(rows, spec.step)(models[work, shape])
            applied.select(applied.columns[len(rows.columns) :]).to_arrow()
        else:
            nodes = SimpleNamespace(
                table=lambda name: dalgo.read(lookup if name == "lookup" else path),
                model=lambda name: models[name, shape],
            )
            result = Step.model_validate({work[:-1]: spec.step}).apply(rows, nodes, str)
            result.write(Path(tempfile.mkdtemp(dir=scratch), "out"))
        return True, None

    with tempfile.TemporaryDirectory(dir=folder) as scratch, where():
        yield job


@contextmanager
def rival_jobs(folder):
    models = {}

    def job(work, action, shape):
        (path, lookup), spec = _inputs(folder, shape, work), _spec(work)
        if action == "decode":
            pq.read_table(path)
        elif action == "fit":
            models["latest"] = spec.rival.fit(path)
        elif action == "step":
            duckdb_write(
                spec.sql, {"rows": path, "lookup": lookup}, Path(tempfile.mkdtemp(dir=scratch), "out")
            )
        elif models["latest"] is None:
            return False, None
        else:
            getattr(models["latest"], spec.step)(load_points(path)[0])
        return True, None

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        yield job


CONTENDERS = {"threads": dalgo_jobs, "rival": rival_jobs, "workers": partial(dalgo_jobs, where=dask_cluster)}


def timed(run, work, actions, shape, repeats):
    """Seconds for each action. A few rows go first, to load the code. A first run counts only if long."""

    def seconds(action):
        first = run(work, action, shape)
        runs = [first] if first["seconds"] > _LONG else [run(work, action, shape) for _ in range(repeats)]
        return statistics.median(each["seconds"] for each in runs)

    return {action: seconds(action) for action in [a for a in actions if run(work, a, _WARM_UP)["answer"]]}


def through_command(folder, shape, works):
    """One pipeline of all these works. Gives each one's seconds, as the command reports them."""
    sources, tables, models = {"lookup": str(sweep_data.lookup(folder, shape))}, {}, {}
    for work in dict.fromkeys([*_models_for(works), *works]):
        spec, source = _spec(work), _spec(work).data.__name__
        sources[source] = str(generate(folder, spec.data, shape))
        if work.endswith(":"):
            tables[f"{work[:-1]}_step"] = {"from": source, "steps": [{work[:-1]: spec.step}]}
            continue
        models[work] = {"from": source, "algorithm": work, "params": spec.params, **spec.keys}
        if spec.step:
            inputs = pq.read_schema(next(Path(sources[source]).iterdir())).names
            tables[f"{work}_predict"] = {"from": source, "steps": [{spec.step: work}, {"drop": inputs}]}
    outputs = {name: f"out/{name}" for name in tables} | {name: f"out/{name}.dalgo" for name in models}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        file = Path(scratch, "sweep.yaml")
        file.write_text(
            json.dumps({"sources": sources, "tables": tables, "models": models, "outputs": outputs})
        )
        nodes = json.loads(run_command("run", file, "--force", "--json")[0])["nodes"]
    return {
        work: {
            action: nodes[work if action == "fit" else f"{work.rstrip(':')}_{action}"]["seconds"]
            for action in _actions(work)
        }
        for work in works
    }


def sweep(folder, shapes, works, places, results, repeats):
    """Fills in `results[shape][work][place][action]`, and yields whenever it has more."""
    with ExitStack() as stack:

        @cache
        def contender(place):
            run = stack.enter_context(warm_process(CONTENDERS[place], folder))
            if place == "workers":  # enough rows that each of them loads its libraries
                run("linear_regression", "fit", _TWO_TASKS)
                run("aggregate:", "step", _TWO_TASKS)
            return run

        for name, shape in shapes.items():
            found = results.setdefault(name, {})
            for work in works:
                found.setdefault(work, {})
                for place in (each for each in places if each != "command"):
                    if place not in found[work]:
                        for each in (_WARM_UP, shape):
                            _inputs(folder, each, work)
                            for model in _models_for([work]) if place != "rival" else ():
                                contender(place)(model, "fit", each)
                        actions = _actions(work) if place != "rival" or _has_rival(work, name) else ["decode"]
                        count = repeats if shape.is_small and place != "workers" else 1
                        found[work][place] = timed(contender(place), work, actions, shape, count)
                        yield
            missing = [work for work in works if "command" in places and "command" not in found[work]]
            for start in range(0, len(missing), _WORKS_IN_A_COMMAND):
                some = missing[start : start + _WORKS_IN_A_COMMAND]
                for work, seconds in through_command(folder, shape, some).items():
                    found[work]["command"] = seconds
                yield


# Tables


def _cells(found, action):
    """Milliseconds on threads, the ratio, and milliseconds in the other places."""
    ours, theirs = (found.get(place, {}) for place in PLACES[:2])
    ratio = ""
    if action in ours and action in theirs:
        ratio = theirs[action] / ours[action]
        ratio = f"{ratio:.1f}x" if ratio >= 0.95 else f"**{ratio:.1f}x**"
    elif action in ours and "decode" in theirs:
        ratio = f"({ours[action] / theirs['decode']:.1f})"
    times = [found.get(place, {}).get(action) for place in ("threads", "command", "workers")]
    first, *rest = ("" if each is None else f"{1000 * each:,.0f}" for each in times)
    return [first, ratio, *rest]


def _markdown(header, labels, lines):
    rules = ["---"] * labels + ["---:"] * (len(header) - labels)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rules, *lines])


def tables(name, found):
    beside = ["Ratio", "Command", "Workers"]
    algorithms = [
        [
            work,
            spec.rival.name if _has_rival(work, name) else "",
            *_cells(found[work], "fit"),
            *_cells(found[work], "predict"),
        ]
        for work, spec in ALGORITHMS.items()
        if work in found
    ]
    steps = [[step, *_cells(found[f"{step}:"], "step")] for step in STEPS if f"{step}:" in found]
    return "\n\n".join(
        [
            _markdown(["Algorithm", "Rival", "Fit", *beside, "Predict", *beside], 2, algorithms),
            _markdown(["Step", "Threads", *beside], 1, steps),
        ]
    )


def summary(results):
    """For each shape and action, the geometric mean of the ratios, and how many of them are wins."""

    def cell(found, action):
        pairs = ((each.get("rival", {}), each.get("threads", {})) for each in found.values())
        ratios = [
            theirs[action] / ours[action] for theirs, ours in pairs if action in theirs and action in ours
        ]
        wins = sum(ratio > 1 for ratio in ratios)
        return f"{statistics.geometric_mean(ratios):.1f}x; ahead in {wins} of {len(ratios)}" if ratios else ""

    lines = [
        [str(SHAPES[name]), *(cell(found, action) for action in ("fit", "predict", "step"))]
        for name, found in results.items()
    ]
    return _markdown(["Shape", "Fits", "Predictions", "Steps, against DuckDB"], 4, lines)


def publish(results):
    page = PAGE.read_text()
    for name, text in {"summary": summary(results), **{n: tables(n, f) for n, f in results.items()}}.items():
        page = re.sub(f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", text + "\n", page, count=1)
    PAGE.write_text(page)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help="such as kmeans or sort:, by default all")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--places", nargs="+", choices=PLACES, default=PLACES)
    parser.add_argument("--data", type=Path, default=HERE / "data", help="where generated data is kept")
    parser.add_argument(
        "--results", type=Path, default=RESULTS, help="with another file, no docs are written"
    )
    parser.add_argument("--again", action="store_true", help="first forget these figures")
    parser.add_argument("--seconds", type=float, default=math.inf, help="begin nothing more after this long")
    parser.add_argument("--repeats", type=int, default=3, help="of each job on 1,000 rows")
    options = parser.parse_args()
    for work in options.works:
        if work not in WORKS:
            parser.error(f"unknown work {work!r}")
    works, shapes = options.works or WORKS, {name: SHAPES[name] for name in options.shapes}
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for found in (results.get(name, {}).get(work, {}) for name in shapes for work in works if options.again):
        for place in options.places:
            found.pop(place, None)
    deadline = time.monotonic() + options.seconds
    options.data.mkdir(parents=True, exist_ok=True)
    progress = sweep(options.data.absolute(), shapes, works, options.places, results, options.repeats)
    for _ in progress:
        rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 5))
        options.results.write_text(re.sub(r"\n {3,}|\n  (?=})", " ", json.dumps(rounded, indent=1)) + "\n")
        if time.monotonic() > deadline:
            progress.close()
            raise SystemExit("Out of time; run it again to go on.")
    for name in shapes:
        print(f"{SHAPES[name]}\n\n{tables(name, {work: results[name][work] for work in works})}\n")
    if options.results == RESULTS:
        publish(results)


if __name__ == "__main__":
    main()
