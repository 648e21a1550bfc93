"""Each mistake exits 2 with its line, from `check` and from `run`, before anything is written."""

import re
from pathlib import Path

import pytest

MISTAKES = [
    ("name: demo", "nmae: demo", 1, "unknown key 'nmae'. Did you mean 'name'"),
    ("  k: 2", "  k: 2\n  k: 3", 5, "'k' is given twice, first on line 4"),
    ("  k: 2", "  k: 2027-02-30", 4, "cannot read '2027-02-30'"),
    ("  k: 2", "  k: !!python/name:os.system x", 4, "tag .* is not allowed"),
    ("  k: 2", "\tk: 2", 4, "found a tab"),
    ("name: demo", "timezone: Europe/Pari", 1, "Did you mean 'Europe/Paris'"),
    ("points: data", "points: dat", 6, "there is no file or folder"),
    ("points: data", "points: {path: data, delimiter: ';'}", 6, "`delimiter` is for delimited text"),
    ("points: data", "points: {path: data, types: {knid: text}}", 6, "Did you mean 'kind'"),
    ("  scored:\n    from", "  points:\n    from", 13, "already that of a source"),
    ("from: points", "from: pionts", 9, "unknown table 'pionts'. Did you mean 'points'"),
    ("from: points", "from: scored", None, "these form a cycle"),
    ("from: points", "from: groups", 9, "'groups' is a model"),
    ("- derive:", "- derve:", 11, "Did you mean 'derive'"),
    (
        "- derive:",
        "- filter: a > 0\n        derive:",
        11,
        "expected one step in each item, found filter and derive",
    ),
    (
        "- derive:\n          high: a + b > $cut",
        "- derive: {high: round(a, 2) > 0}",
        11,
        "quote this expression",
    ),
    ("a + b > $cut", "a + bb > $cut", 12, "table labelled: unknown column 'bb'. Did you mean 'b'"),
    ("a + b > $cut", "a + b > $cutt", 12, "Did you mean 'cut'"),
    ("a + b > $cut", "a > avg(a)", 12, "use an `aggregate` step"),
    ("a + b > $cut", '"a" > 1', 12, "quote any expression"),
    ("model: rule", "model: rules", 16, "unknown model 'rules'. Did you mean 'rule'"),
    ("as: guess", "as: kind", 16, "already has a column 'kind'"),
    (
        "prefix: to_}",
        "prefix: to_}\n      - select: [guess, to_distance_2]",
        18,
        "unknown column 'to_distance_2'",
    ),
    ("prefix: to_}", "prefix: to_}\n      - derive: {x: upper(p)}", 18, "No function matches"),
    ("logistic_regression", "logistic", 21, "unknown algorithm 'logistic'"),
    ("    features: [a, b, kind]\n", "", 19, "expected the key `features`"),
    ("[a, b, kind]", "\n      - a\n      - knd", 24, "unknown column 'knd'. Did you mean 'kind'"),
    ("[a, b, kind]", "[a, high]", 22, "the target 'high' is also a feature"),
    ("    target: high\n", "", 19, "needs a `target`"),
    ("C: 10", "c: 10", 24, "unknown parameter 'c'. Did you mean 'C'"),
    ("C: 10", "C: -1", 24, "expected a number > 0 for `C`, found -1"),
    ("holdout: 0.2", "holdout: 20", 25, "expected a number > 0 and < 1"),
    ("holdout: 0.2", "load: x.dalgo", None, "already fitted"),
    ("accuracy > 0.9", "acuracy > 0.9", 26, "unknown metric 'acuracy'. Did you mean 'accuracy'"),
    ("n_clusters: $k", "n_clusters: yes", 32, "expected a whole number >= 1 for `n_clusters`, found 'yes'"),
    ("n_clusters: $k", "n_clusters: true", 32, "found true"),
    ("n_clusters: $k", "n_clusters: $n", 32, "unknown parameter 'n'"),
    ("groups.centers:", "groups.centres:", 36, "Did you mean 'centers'"),
    ("out/scored", "{path: out/scored, partition_by: [knd]}", 34, "Did you mean 'kind'"),
    ("out/scored", "data", 34, "is also an input|holds the input"),
    ("out/scored", "out", 35, "overlaps the output scored"),
    ("out/rule.dalgo", "p.yaml", 35, "is also an input"),
    ("out/rule.dalgo", "out/rule.csv", 35, "a model is saved as one file"),
]


@pytest.mark.parametrize(("old", "new", "line", "message"), MISTAKES, ids=[each[3][:40] for each in MISTAKES])
def test_a_mistake_is_placed_and_explained(project, cli, old, new, line, message):
    project(old, new)
    for verb in ("check", "run"):
        result = cli(verb, "p.yaml")
        assert result.exit_code == 2
        assert re.search(rf"error: p\.yaml:{line or '[0-9]+'}: .*({message})", result.stderr), result.stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "cutt=1"], "p.yaml:2: unknown parameter 'cutt'. Did you mean 'cut'"),
        (["--set", "cut=0 OR true"], "p.yaml:3: expected a number"),
        (["--set", "cut"], "NAME=VALUE"),
        (["--memory-limit", "much"], "such as 2GB"),
        (["--workers", "0"], "at least 1 worker"),
        (["--workers", "4", "--memory-limit", "1GB"], "at least 2.5 GB"),
        (["--workers", "1", "--scheduler", "tcp://127.0.0.1:1"], "not both"),
    ],
)
def test_a_wrong_call(project, cli, arguments, message):
    result = cli("run", "p.yaml", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a mapping"),
        ("a: " + "[" * 500 + "]" * 500, "nested more than"),
        ("a: &a [*a]", "more than 32 levels"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)),
            "expands to more",
        ),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(30)),
            "merge|expands",
        ),
        ("#" * 2**21, "at most 1 MiB"),
    ],
    ids=range(6),
)
def test_files_past_the_limits_are_refused(project, cli, text, message):
    Path("p.yaml").write_text(text)
    result = cli("check", "p.yaml")
    assert result.exit_code == 2 and re.search(message, result.stderr), result.stderr


def test_a_value_that_fails_is_traced_to_its_step(project, cli):
    project("high: a + b > $cut", "high: (kind || 'x')::INT > 0")
    for verb in ("check", "run"):
        result = cli(verb, "p.yaml")
        assert result.exit_code == 1 and "p.yaml:12: table labelled: in \"(kind || 'x')" in result.stderr
