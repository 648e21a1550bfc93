"""`dalgo report`, and the sketches that it draws."""

import json
import os
import pickle
import re
import shutil
import subprocess
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import combinations, pairwise
from xml.etree.ElementTree import TreeBuilder

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from typer.testing import CliRunner

import dalgo
from dalgo.algorithms import KMeans, MultiplicativeWeights, OnlinePortfolio
from dalgo.algorithms.catalogue import ALGORITHMS
from dalgo.cli.main import app
from dalgo.errors import CheckError
from dalgo.pipeline import exhibits, history
from dalgo.pipeline.report import structures, write_report
from dalgo.pipeline.report.pictures import gallery
from dalgo.pipeline.results import MODEL_FILE, NodeResult, RunResult
from dalgo.pipeline.state import State
from tests.helpers import blobs, write_files
from tests.subjects import make_frame, subject_named


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def parsed(html):
    (parser := _Parser()).feed(html)
    page = parser.tree.close()
    ids = [each.get("id") for each in page.iterfind(".//*[@id]")]
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([\w-]+)', html)) <= set(ids)
    return page


def text(element, path="."):
    return " ".join(" ".join(element.find(path).itertext()).split())


def cells(element, path="."):
    return [[text(cell) for cell in row] for row in element.find(path).iter("tr")]


def figure(page, table):
    return page.find(f".//figure[@data-table='{table}']")


def command(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


def reported(*options):
    result = command("p.yaml", *options)
    assert result.exit_code == 0, result.output
    with open("p.report.html", encoding="utf-8") as file:
        return parsed(file.read())


def page_of(model, folder):
    """The report of a run that fitted it."""
    state = State(folder / "p.yaml", "p")
    (entry := state.cache / "m").mkdir(parents=True)
    model.save(entry / MODEL_FILE)
    exhibits.save(model, entry)
    result = RunResult("p", status="done", nodes={"m": NodeResult("model", "ran", entry="m")})
    result.number = history.begin(state, "run", result)
    history.finish(state, result.to_json(), None)
    write_report(state, folder / "p.html")
    return parsed((folder / "p.html").read_text("utf-8"))


class Tables:
    """An algorithm that the report has never heard of."""

    def __init__(self, **rows):
        self.rows, self.tables = rows, {}

    def table_names(self):
        return list(self.rows)

    def table(self, name):
        return dalgo.table(pa.table(self.rows[name]))


def picture_of(**rows):
    (picture,) = gallery(Tables(**rows), {}).pictures
    return picture


# From each picture to a pattern for the algorithms that have it.
CLASSIFIERS = r".*(classifier|_nb|svc)|naive_bayes|logistic_regression|id3|best_of|chain|self_training"
CLUSTERINGS = r"k(means|median|center)|.*_clustering|gaussian_mixture"
EXPECTED = {
    "ROC curve": CLASSIFIERS,
    "Confusion": CLASSIFIERS,
    "Coefficients": r".*_regression|ridge|lasso|elastic_net|linear_svc|sgd_.*|chain",
    "Loss curve": r"(sgd|mlp|gradient_boosting)_.*|logistic_regression",
    "Importances": r"(decision_tree|random_forest|gradient_boosting)_.*|id3",
    "Tree": r"decision_tree_.*|id3",
    "Clusters": f"{CLUSTERINGS}|self_organizing_map",
    "Cluster sizes": CLUSTERINGS,
    "Dendrogram": r".*_clustering",
    "U-matrix": "self_organizing_map",
    "Scree": "pca|chain",
    "Embedding": "locally_linear_embedding",
    "Regret against its bound": "multiplicative_weights",
    "Log wealth": "online_portfolio",
    "Network": "bayesian_network",
    "Top rules": "apriori",
    "Members": r"(voting|stacking)_.*",
    "Leaderboard": "best_of",
    "Row strategy": "zero_sum_game",
    "Solution": "linear_program",
    "Q values": "qiteration",
}


@pytest.mark.parametrize("algorithm", list(ALGORITHMS))
def test_each_algorithm_gets_the_pictures_that_suit_it(algorithm, tmp_path):
    tested = subject_named(algorithm)
    page = page_of(tested.fit(tested.subject.frame(120)), tmp_path)
    titles = {text(each) for each in page.iter("figcaption")}
    assert titles & set(EXPECTED) == {title for title in EXPECTED if re.fullmatch(EXPECTED[title], algorithm)}
    shown = {each.get("data-table") for each in page.iterfind(".//*[@data-table]")}
    assert shown >= set(dalgo.load(tmp_path / ".dalgo/p.cache/m" / MODEL_FILE).table_names()) - {"metrics"}
    assert "Not shown" not in text(page, "body")


def test_the_page_tells_the_story_of_a_run_and_of_those_before_it(project):
    first = dalgo.run("p.yaml")
    second = dalgo.run("p.yaml", {"k": 3})
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):  # a user's own settings
        page = reported()
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    assert "0.2" in map(text, figure(page, "roc").iter("text"))

    assert text(page, ".//h1") == "demo done"
    nodes = {row[0]: row[1:5] for row in cells(page, ".//*[@id='nodes']")}
    assert nodes["groups"] == ["model", "ran", "$k changed", "600"] and nodes["rule"][1] == "cached"
    assert len(page.findall(".//*[@id='graph']//g")) == 5
    assert cells(page, ".//*[@id='checks']") == [["rule", "accuracy > 0.9", "passed"]]
    assert cells(page, ".//*[@id='parameters']") == [["cut", "0"], ["k", "3"]]
    assert cells(page, ".//*[@id='inputs']")[0][:3] == ["points", "data", "2 files"]
    assert cells(page, ".//*[@id='outputs']")[0][1:] == ["600 rows", "written"]
    assert second.nodes["rule"].statement in text(page, "body")
    before, now = (f"{each.nodes['groups'].metrics['inertia']:.4g}" for each in (first, second))
    assert f"inertia {now} run 1: {before} run 2: {now}" in text(page, "body")
    counts = second.models["rule"].table("confusion").to_pandas()
    expected = counts.pivot(index="actual", columns="predicted", values="count").to_numpy().tolist()
    assert [list(map(float, row[1:])) for row in cells(figure(page, "confusion"))[1:]] == expected

    earlier = reported("--run", 1)
    assert len(cells(figure(earlier, "sizes"))) == 2 and "run 2" not in text(earlier).lower()


def test_a_failed_run_and_a_lost_model_are_reported(project, tmp_path):
    project("accuracy > 0.9", "accuracy > 1")
    with pytest.raises(CheckError) as raised:
        dalgo.run("p.yaml", state_dir="state")
    page = reported("--state-dir", "state")
    assert " ".join(str(raised.value).split()) in text(page, ".//*[@id='error']")
    assert cells(page, ".//*[@id='checks']")[0][2] == "failed"
    assert cells(page, ".//*[@id='nodes']")[-1][2] == "not reached"

    project()
    nodes = dalgo.run("p.yaml", state_dir="state").nodes
    shutil.rmtree(tmp_path / "state/demo.cache" / nodes["rule"].entry)
    (tmp_path / "state/demo.cache" / nodes["groups"].entry / MODEL_FILE).write_text("damaged")
    page = text(reported("--state-dir", "state"), "body")
    assert "no longer in the cache" in page and "cannot be read from the cache" in page and "roc_auc" in page


def test_only_an_earlier_report_is_overwritten(project, tmp_path):
    def refusal(*options):
        result = command("p.yaml", *options)
        assert result.exit_code == 2
        return result.output

    assert "no run on record" in refusal()
    history.begin(State("p.yaml", "demo"), "run", RunResult("demo"))
    assert text(reported(), ".//h1") == text(reported(), ".//h1") == "demo killed"
    assert all("not on record" in refusal("--run", number) for number in (0, 2, 10**30))
    (tmp_path / "mine.html").write_text(mine := "<!doctype html>\n<p>dalgo report</p>")
    (tmp_path / "link.html").symlink_to("mine.html")
    assert all("not a dalgo report" in refusal("--output", name) for name in ("mine.html", "link.html"))
    assert "a folder" in refusal("--output", "data") and "local path" in refusal("--output", "s3://b/r.html")
    assert (tmp_path / "mine.html").read_text() == mine
    assert command("p.yaml", "--output", "new/r.html").exit_code == 0
    assert os.listdir("new") == ["r.html"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_names_are_plain_text_and_nothing_else_is_loaded(tmp_path, monkeypatch):
    names = ["<script>", "$x$ [bold] _a", "名前", '"><img src=/leak>', "</style>{{7*7}}"]
    frame = make_frame(150).rename(columns=dict(zip("abc", names, strict=False)))
    frame["label"] = frame["label"].map({"x": names[0], "y": names[3], "z": names[4]})
    write_files(tmp_path / "rows", frame.assign(**{"long " * 500: frame["amount"]}))
    models = {
        names[0]: {"algorithm": "decision_tree_classifier", "target": "label", "params": {"max_depth": 2}},
        names[3]: {"algorithm": "kmeans", "features": names[:2]},
        names[2]: {"algorithm": "ridge", "target": "amount", "features": {"except": []}},
    }
    pipeline = {
        "name": "</title><script>",
        "params": {"note": names[3]},
        "sources": {names[4]: "rows"},
        "models": {name: {"from": names[4], "features": names[:3]} | keys for name, keys in models.items()},
        "outputs": {name: f"{index}.dalgo" for index, name in enumerate(models)},
    }
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.yaml").write_text(json.dumps(pipeline))
    dalgo.run("p.yaml")
    reported()

    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update no-proxy-server enable-logging=stderr dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    chromium = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/profile"]
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/p.report.html"
            browser = subprocess.run([*chromium, url], capture_output=True, encoding="utf-8", timeout=120)
        finally:
            server.shutdown()

    # The console would tell of anything that the policy had to block.
    assert requests == ["/p.report.html"] and ":CONSOLE" not in browser.stderr
    page = parsed(browser.stdout)
    assert not {each.tag for each in page.iter()} & {"script", "img", "link", "image", "iframe"}
    assert "default-src 'none'" in page.find(".//meta[@http-equiv]").get("content")
    assert text(page, "head/title") == "</title><script>, run 1"
    assert {text(each) for each in page.iterfind(".//*[@id='graph']//text[@class='title']")} >= set(models)
    assert cells(figure(page, "confusion"))[0][1:] == sorted(set(frame["label"]))
    assert {row[0] for row in cells(figure(page, "importances"))} == set(names[:3])
    assert all(name in text(figure(page, "sample")) for name in names[:2])
    assert max(len(row[0]) for row in cells(figure(page, "coefficients"))) < 80


def test_a_new_algorithm_needs_no_code():
    found = gallery(
        Tables(
            epochs={"epoch": [1, 2, 3], "loss": [3.0, np.inf, 1e308]},
            votes={"judge": ["a", "b", "c"], "score": [1.0, -3.0, np.nan]},
            edges={"unusual": list(range(100))},
        ),
        {},
    )
    assert [(each.title, each.kind) for each in found.pictures] == [("Loss curve", "plot"), ("Votes", "bars")]
    bars = found.pictures[1].shape.bars
    assert [(bar.label, bar.extent) for bar in bars[:2]] == [("b", (0, 75)), ("a", (75, 25))]
    assert [each.shape.rows for each in found.others] == [[(str(row),) for row in range(8)]]


def test_huge_tables_show_what_matters_most():
    generator = np.random.default_rng(0)
    estimates = pd.Series(generator.normal(size=5000), [f"t{index}" for index in range(5000)])
    found = picture_of(coefficients={"term": estimates.index.tolist(), "estimate": estimates.to_numpy()})
    assert [bar.label for bar in found.shape.bars] == estimates.abs().nlargest(14).index.tolist()

    found = picture_of(confusion={"actual": range(500), "predicted": range(500), "count": np.arange(500.0)})
    assert found.shape.columns == list(map(str, range(488, 500))) and "12 of 500" in found.note
    assert [line[at][0] for at, (_, line) in enumerate(found.shape.rows)] == found.shape.columns

    row, column = np.divmod(np.arange(90_000), 300)
    found = picture_of(u_matrix={"row": row, "column": column, "distance": generator.random(90_000)})
    assert len(found.shape.svg) < 300_000

    deep = subject_named("decision_tree_regressor").new(max_depth=None).fit(make_frame(400), "amount")
    found = picture_of(nodes=deep.table("nodes").to_arrow())
    assert len(found.shape.boxes) == 21 and "cut" in {box.status for _, _, box in found.shape.boxes}
    for left in {x for x, _, _ in found.shape.boxes}:  # boxes come depth first, so no arrows cross
        assert all(a < b for a, b in pairwise(y for x, y, _ in found.shape.boxes if x == left))


def test_a_table_that_is_refused_says_why(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(9, size=(200, 12))).add_prefix("v")
    model = subject_named("bayesian_network").new().fit(frame)
    assert "Not shown" in text(page_of(model, tmp_path), ".//*[@data-table='joint']")


def test_boxes_follow_their_parents_and_never_overlap():
    generator = np.random.default_rng(0)
    parents = [generator.choice(index, min(index, 2), replace=False).astype(str) for index in range(200)]
    nodes = {str(index): NodeResult("table", parents=list(each)) for index, each in enumerate(parents)}
    shape = structures.pipeline(nodes, dict.fromkeys(nodes, ""))
    places = {box.title: (x, y) for x, y, box in shape.boxes}
    assert all(places[parent][0] < places[name][0] for name in nodes for parent in nodes[name].parents)
    assert all(
        a[0] != b[0] or abs(a[1] - b[1]) > shape.box_height for a, b in combinations(places.values(), 2)
    )
    assert all(0 <= y <= shape.height - shape.box_height for _, y in places.values())


def test_the_cluster_sketch_is_the_principal_plane_and_is_never_stored(tmp_path):
    points = blobs(300, clusters=3)[0] @ np.random.default_rng(0).normal(size=(3, 9))
    model = KMeans(n_clusters=3).fit(points)
    clusters, *places = map(np.array, model.sketches()["sample"].columns)
    assert clusters.tolist() == model.labels_.tolist()
    for found, expected in zip(places, PCA(2).fit_transform(points).T, strict=True):
        assert abs(np.corrcoef(found, expected)[0, 1]) == pytest.approx(1)
    model.save(tmp_path / "m.dalgo")
    assert dalgo.load(tmp_path / "m.dalgo").sketches() == {}
    assert points[7, 0].tobytes() not in pickle.dumps(model)


@pytest.mark.parametrize("params", [{"epsilon": 0.1}, {"rate": "anytime"}, {"rate": "adahedge"}])
@pytest.mark.parametrize("rounds", [90, 20_000])
def test_each_point_of_the_regret_curve_is_a_fit_that_stopped_there(params, rounds, small_blocks):
    losses = pd.DataFrame(np.random.default_rng(0).random((rounds, 3)) * [1, 0.9, 0.8], columns=list("abc"))
    curve = MultiplicativeWeights(**params).fit(losses).sketches()["regret"].to_pylist()
    marks = [point["round"] for point in curve]
    assert (marks[0], marks[-1]) == (0, rounds) and len(marks) <= 128
    assert max(later - earlier for earlier, later in pairwise(marks)) < rounds / 20
    for point in (curve[1], curve[10]):
        metrics = MultiplicativeWeights(**params).fit(losses[: int(point.pop("round"))]).report_.metrics
        assert point == pytest.approx({name: metrics[name] for name in point})


def test_the_wealth_curve_follows_the_history():
    prices = subject_named("online_portfolio").subject.frame(300)
    model = OnlinePortfolio().fit(prices)
    curve, wealth = (
        model.sketches()["log_wealth"].to_pandas()[1:],
        model.table("history").to_pandas()["wealth"],
    )
    at = curve["round"].to_numpy(int) - 1
    assert np.exp(curve["portfolio"]).tolist() == pytest.approx(wealth[at].tolist())
    assert np.exp(curve["market"]).tolist() == pytest.approx(prices.cumprod().mean(axis=1)[at].tolist())
