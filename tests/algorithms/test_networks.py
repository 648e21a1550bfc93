import math
import warnings
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score

import dalgo
from dalgo.algorithms.networks import inference
from dalgo.numerics import contingency
from tests.helpers import assert_same

with warnings.catch_warnings(action="ignore"):
    import pyagrum


def two(prior, if_true, if_false, **options):
    states, lines = [True, False], {True: [if_true, 1 - if_true], False: [if_false, 1 - if_false]}
    variables = {
        "cause": {"states": states, "probabilities": [prior, 1 - prior]},
        "sign": {"states": states, "parents": ["cause"], "probabilities": lines},
    }
    return dalgo.BayesianNetwork.from_tables(variables, **options)


def random_network(seed, count=6):
    """With its joint distribution, by multiplying everything out. Parents are listed in any order."""
    generator, variables, operands = np.random.default_rng(seed), {}, []
    sizes, order = generator.integers(2, 4, count), generator.permutation(count).tolist()
    for place, child in enumerate(order):
        parents = [each for each in generator.permutation(order[:place]).tolist() if generator.random() < 0.5]
        table = generator.dirichlet(np.full(sizes[child], 0.7), sizes[parents])
        variables[f"v{child}"] = {
            "states": range(sizes[child]),
            "parents": [f"v{p}" for p in parents],
            "probabilities": table,
        }
        operands += [table, [*parents, child]]
    return dalgo.BayesianNetwork.from_tables(dict(sorted(variables.items()))), np.einsum(
        *operands, range(count)
    )


def bic(frame, edges):
    codes, total = {name: pd.factorize(frame[name])[0] for name in frame}, 0.0
    for child in frame:
        context, lines = np.zeros(len(frame), int), 1
        for parent in (parent for parent, each in edges if each == child):
            context, lines = context + lines * codes[parent], lines * (codes[parent].max() + 1)
        cell = context + lines * codes[child]
        total += np.log(np.bincount(cell)[cell] / np.bincount(context)[context]).sum()
        total -= math.log(len(frame)) / 2 * lines * codes[child].max()
    return total


def test_textbook_answers():
    assert two(0.03, 0.6, 0.2).joint().to_pandas()["probability"].tolist() == pytest.approx(
        [0.018, 0.012, 0.194, 0.776]
    )
    model = two(0.02, 0.95, 0.01, target="cause")
    assert round(model.query("cause", evidence={"sign": True})[True], 4) == 0.6597
    scored = dalgo.table({"sign": [True, None]}).predict(model, probability="p").to_pandas()
    assert scored["prediction"].tolist() == [True, False] and scored["p"].round(4).tolist() == [0.6597, 0.02]


@given(st.integers(0, 999), st.sampled_from([0, 2**13]))
def test_inference_equals_the_multiplied_out_joint(seed, mixed_cells):
    (model, joint), generator = random_network(seed), np.random.default_rng(seed)
    frame = (
        model.sample(8, seed)
        .to_pandas()
        .astype(float)
        .mask(generator.random((8, 6)) < [0, 0, 0.3, 0.5, 0.8, 1])
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "_CELLS_FOR_MIXED_ROWS", mixed_cells)
        predicted = model.predict_proba(frame, "v0")
    for found, row in zip(predicted, frame.to_numpy(), strict=True):
        evidence = {f"v{index}": int(state) for index, state in enumerate(row) if index and state == state}
        part = joint[tuple(evidence.get(name, slice(None)) for name in frame)]
        np.testing.assert_allclose(found, part.reshape(len(part), -1).sum(axis=1) / part.sum(), rtol=1e-10)
    hidden = [name for name in frame if name not in evidence]
    assert model.probability(evidence) == pytest.approx(part.sum())
    assert list(model.query("v0", evidence).values()) == pytest.approx(found)
    assert model.query("v1", evidence)[evidence["v1"]] == 1
    assert model.most_probable(evidence) == dict(
        zip(hidden, np.unravel_index(part.argmax(), part.shape), strict=True)
    )
    table = model.joint(hidden[::-1], evidence).to_arrow()
    np.testing.assert_allclose(table["probability"], part.T.ravel() / part.sum())


def test_samples_follow_the_joint_however_they_are_cut(request):
    model, joint = random_network(1, 4)
    frame = model.sample(50_000).to_pandas()
    shares = np.bincount(np.ravel_multi_index(frame.to_numpy().T, joint.shape), minlength=joint.size) / len(
        frame
    )
    assert abs(shares - joint.ravel()).max() < 0.006 and model.sample(0).to_arrow().num_rows == 0
    request.getfixturevalue("small_blocks")
    assert model.sample(700).to_pandas().equals(frame[:700])


def test_a_thousand_observations_do_not_underflow():
    lines = {"states": [0, 1], "parents": ["cause"], "probabilities": [[0.99, 0.01], [0.01, 0.99]]}
    variables = {"cause": {"states": [0, 1], "probabilities": [0.3, 0.7]}} | {
        f"s{i}": lines for i in range(1000)
    }
    evidence = {f"s{i}": i // 500 for i in range(1000)}
    assert dalgo.BayesianNetwork.from_tables(variables).query("cause", evidence) == pytest.approx(
        {0: 0.3, 1: 0.7}
    )


@pytest.mark.parametrize("bitsets", [0, 32])
def test_tables_are_counts_with_the_prior_in_any_order_of_parents_and_parts(bitsets, monkeypatch, tmp_path):
    monkeypatch.setattr(contingency, "_STATES_WITH_BITSETS", bitsets)
    frame = random_network(2, 3)[0].sample(333).to_pandas().sort_values("v0", ascending=False)
    edges, params = [("v0", "v2"), ("v1", "v2")], {"alpha": 0.5, "states": {"v1": [7, 0, 1, 2]}}
    model = dalgo.BayesianNetwork(edges, **params).fit(frame)
    for a, b in product(frame["v0"].unique(), [7, 0, 1]):
        counts = (
            np.bincount(frame.query(f"v0 == {a} and v1 == {b}")["v2"], minlength=frame["v2"].nunique()) + 0.5
        )
        assert list(model.query("v2", {"v0": a, "v1": b}).values()) == pytest.approx(counts / counts.sum())
    dalgo.BayesianNetwork(edges[::-1], **params).fit(frame[:5]).save(tmp_path / "m.dalgo")
    assert_same(dalgo.load(tmp_path / "m.dalgo").partial_fit(frame[5:]), model, 0)
    plain = dalgo.BayesianNetwork(edges, states=params["states"]).fit(frame)
    assert np.allclose(
        plain.table("probabilities").to_pandas().groupby(["variable", "given"])["probability"].sum(), 1
    )
    assert "uniform" in plain.report_.notes[0]


@settings(max_examples=8)
@given(st.integers(0, 999))
def test_learned_structures_are_optimal_as_promised(seed):
    frame = random_network(seed, 5)[0].sample(500).to_pandas()
    tree = dalgo.BayesianNetwork(structure="chow_liu").fit(frame).edges_
    information = np.zeros((5, 5))
    for a, b in combinations(range(5), 2):
        information[a, b] = information[b, a] = 1 + mutual_info_score(frame[f"v{a}"], frame[f"v{b}"])
    found = sum(information[int(a[1]), int(b[1])] for a, b in tree)
    assert found == pytest.approx(-minimum_spanning_tree(-information).sum())
    model = dalgo.BayesianNetwork().fit(frame)
    edges, score = set(model.edges_), model.report_.metrics["bic"]
    assert score == pytest.approx(bic(frame, edges))
    assert score >= dalgo.BayesianNetwork(structure="greedy").fit(frame).report_.metrics["bic"] - 1e-6
    for a, b in permutations(frame, 2):
        changed = (edges ^ {(a, b)}) - {(b, a)}
        adjacency = np.array([[(x, y) in changed for y in frame] for x in frame])
        assert np.linalg.matrix_power(adjacency, 5).any() or bic(frame, changed) <= score + 1e-6
    children = [child for _, child in dalgo.BayesianNetwork(max_parents=1).fit(frame).edges_]
    assert len(set(children)) == len(children)


def test_what_cannot_be_answered_is_refused():
    frame = pd.DataFrame({"a": ["x", "y", None], "b": [1, 2, 2]})
    model = dalgo.BayesianNetwork([("a", "b")]).fit(frame, "b", missing="drop")
    wide = dalgo.BayesianNetwork([]).fit(np.eye(30, dtype=bool))
    lopsided = {"a": {"states": [1, 2], "probabilities": [0.5, 0.6]}}
    for call, message in [
        (lambda: model.query("a", {"a": "x", "b": 2}), "impossible.*a=x, b=2"),
        (lambda: model.most_probable({"a": "x", "b": 2}), "impossible"),
        (lambda: two(0.5, 0, 0).predict({"sign": [False, True]}, "cause"), "impossible.*sign=True"),
        (lambda: model.query("b", {"a": "z"}), "unknown state of 'a'"),
        (lambda: model.predict({"a": [1]}), "states of 'a' are text"),
        (lambda: wide.joint().count(), "factor of 1,073,741,824 entries"),
        (lambda: dalgo.BayesianNetwork([("a", "b"), ("b", "a")]).fit(frame), "cycle: a -> b -> a"),
        (lambda: dalgo.BayesianNetwork().fit(frame), "'a' has 1 null;"),
        (lambda: dalgo.BayesianNetwork().fit({"id": range(1001)}), "'id' has more than 1,000 states"),
        (lambda: dalgo.BayesianNetwork(states={"b": [1]}).fit(frame[:2]), "holds 2, which its `states` lack"),
        (lambda: dalgo.BayesianNetwork.from_tables(lopsided), "sum to 1"),
        (lambda: two(0.1, 0.2, 0.3).partial_fit(frame), "no counts"),
    ]:
        with pytest.raises(dalgo.DalgoError, match=message):
            call()
    with pytest.warns(dalgo.DalgoWarning, match=r"count as unobserved \(1 row\)"):
        assert model.predict_proba({"a": ["z", None, "y"]}).tolist() == [[0.5, 0.5], [0.5, 0.5], [0, 1]]


BIF = """network "n" { property "a; b" ; }
variable "wet grass" { type discrete[2] { "no" "yes" }; } // a comment
variable rain { type discrete [ 2 ] { <5, >=5 }; property x = (1, 2); }
/* another */ probability ( rain ) { table 0.25, 0.75; }
probability ( "wet grass" | rain ) { %s }
"""


def test_bif_in_each_of_its_forms(tmp_path):
    def read(lines):
        (tmp_path / "n.bif").write_text(BIF % lines)
        return dalgo.BayesianNetwork.from_bif(tmp_path / "n.bif")

    for lines in ("(>=5) .2, .8; (<5) .9, .1;", "table .9 .2 .1 .8;", "default .2 .8; (<5) .9 .1;"):
        read(lines).save(tmp_path / "m.dalgo")
        assert dalgo.load(tmp_path / "m.dalgo").query("wet grass")["yes"] == pytest.approx(0.625)
    for lines, message in {
        "(<5) .9 .1;": "no line for.*>=5",
        "(<5) x;": "line 5: expected prob",
        "(<5": "ends",
    }.items():
        with pytest.raises(dalgo.DalgoError, match=message):
            read(lines)


@pytest.mark.parametrize("name, parameters", [("asia", 18), ("alarm", 509)])
def test_queries_equal_pyagrums(known_data, name, parameters):
    path = str(known_data / f"bayesnets/{name}.bif")
    model, theirs = dalgo.BayesianNetwork.from_bif(path), pyagrum.loadBN(path)
    assert model.report_.metrics["parameters"] == parameters
    for index, row in enumerate(model.sample(4).to_arrow().to_pylist()):
        evidence, engine = dict(list(row.items())[index :: index + 2]), pyagrum.LazyPropagation(theirs)
        engine.setEvidence(evidence)
        for variable in row:
            expected = engine.posterior(variable).tolist()
            assert list(model.query(variable, evidence).values()) == pytest.approx(expected, abs=1e-6)
        assert model.probability(evidence) == pytest.approx(engine.evidenceProbability(), rel=1e-5)
        assert model.probability(evidence | model.most_probable(evidence)) >= model.probability(row) * (
            1 - 1e-12
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_structure_for_alarm_scores_as_well_as_pyagrums(known_data, seed):
    frame = dalgo.BayesianNetwork.from_bif(known_data / "bayesnets/alarm.bif").sample(4000, seed).to_pandas()
    learner = pyagrum.BNLearner(frame)
    learner.useGreedyHillClimbing().useScoreBIC().useNoPrior().setNumberOfThreads(1)
    theirs = [tuple(map(learner.nameFromId, arc)) for arc in learner.learnDAG().arcs()]
    assert bic(frame, dalgo.BayesianNetwork().fit(frame).edges_) >= bic(frame, theirs)
