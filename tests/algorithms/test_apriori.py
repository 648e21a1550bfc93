from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalgo
from dalgo.algorithms.associations import mining
from dalgo.engine import sizing
from tests.helpers import assert_same, write_files

BASKETS = st.lists(st.lists(st.integers(0, 7), max_size=9), min_size=1, max_size=30)


def subsets(items, longest=99):
    return [each for size in range(1, min(len(items), longest) + 1) for each in combinations(items, size)]


def brute_force(baskets, count, longest=99):
    found = Counter(each for basket in baskets for each in subsets(sorted(set(basket)), longest))
    return {items: n for items, n in found.items() if n >= count}


def rows(model, name):
    return model.table(name).to_arrow().to_pylist()


def counts(model):
    found = rows(model, "itemsets")
    assert len(found) == model.report_.metrics["itemsets"]
    return {tuple(row["items"]): row["count"] for row in found}


def shop(size=600, seed=0):
    """Dense and sparse items, with long patterns among both."""
    generator = np.random.default_rng(seed)
    bundles = [generator.choice(60, generator.integers(1, 5), replace=False) for _ in range(50)]
    chosen = (50 * generator.random((size, 2)) ** 2).astype(int)
    return [np.concatenate([bundles[each] for each in pair]).tolist() for pair in chosen]


@given(BASKETS, st.integers(1, 5), st.sampled_from([None, 1, 2, 3]), st.sampled_from([0, 0.3, 2]))
def test_itemsets_and_their_flags_equal_brute_force(baskets, count, longest, dense):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mining, "_DENSE", dense)
        model = dalgo.Apriori(min_count=count, max_length=longest).fit(baskets)
    expected = brute_force(baskets, count, longest or 99)
    assert counts(model) == expected
    for row in rows(model, "itemsets"):
        above = [n for items, n in expected.items() if set(items) > set(row["items"])]
        assert (row["closed"], row["maximal"]) == (row["count"] not in above, not above)
        assert row["support"] == row["count"] / len(baskets)


@given(
    BASKETS, st.sampled_from([0, 0.5, 0.8, 1]), st.sampled_from([0, 1, 1.5]), st.sampled_from([None, 1, 2])
)
def test_rules_and_recommendations_equal_brute_force(baskets, confidence, lift, longest):
    settings = {"min_confidence": confidence, "min_lift": lift, "max_consequent": longest}
    model = dalgo.Apriori(min_count=2, n_recommendations=2, **settings).fit(baskets)
    found, total, expected = brute_force(baskets, 2), len(baskets), {}
    for items, n in found.items():
        for right in subsets(items, min(longest or 99, len(items) - 1)):
            left = tuple(item for item in items if item not in right)
            sure, base = n / found[left], found[right] / total
            if sure >= confidence and n * total / (found[left] * found[right]) >= lift:
                conviction = (1 - base) / (1 - sure) if sure < 1 else np.inf
                expected[left, right] = [
                    n,
                    n / total,
                    sure,
                    sure / base,
                    (n - found[left] * base) / total,
                    conviction,
                ]
    listed = [list(row.values()) for row in rows(model, "rules")]
    assert sorted((tuple(left), tuple(right)) for left, right, *_ in listed) == sorted(expected)
    for left, right, *measures in listed:
        assert np.allclose(measures, expected[tuple(left), tuple(right)])
    asked = [[], [0, 1, 99], *baskets[:4]]
    for basket, items in zip(asked, model.predict(asked), strict=True) if found else ():
        best = {}
        for (left, right), measures in expected.items():
            if len(right) == 1 and set(left) <= set(basket) and right[0] not in basket:
                best[right[0]] = max(best.get(right[0], 0), measures[2])
        assert items == sorted(best, key=lambda item: (-best[item], -found[item,], item))[:2]


def test_stripes_and_split_projections_change_nothing(small_blocks, monkeypatch):
    baskets = shop()
    monkeypatch.setattr(mining, "_COUNTERS_A_PASS", 400)
    monkeypatch.setattr(sizing, "WHOLE_BYTES", 1500)
    model = dalgo.Apriori(min_count=4).fit(baskets)
    assert counts(model) == brute_force(baskets, 4) and model.report_.passes > 14


def test_every_form_gives_the_same_model(tmp_path, on_cluster):
    baskets = [[f"item {item}" for item in basket] for basket in shop()] + [[]]
    expected = dalgo.Apriori(min_count=5).fit(baskets)
    assert counts(expected) == brute_force(baskets, 5)
    lines = pd.DataFrame({"order": range(len(baskets)), "sku": baskets}).explode("sku")
    lines = pd.concat([lines, lines.sample(frac=0.3, random_state=0)], ignore_index=True)
    files = dalgo.read(write_files(tmp_path, lines, [7, 1500]))
    with on_cluster():
        assert_same(dalgo.Apriori(min_count=5).fit(files, transaction="order", item="sku"), expected, 0)
    flags = pd.crosstab(lines["order"], lines["sku"]).reindex(range(len(baskets)), fill_value=0) > 0
    for frame in (flags, flags.astype("int8"), flags.astype("boolean").where(flags)):
        model = dalgo.Apriori(min_count=5).fit(frame)
        assert_same(model, expected, 0)
        assert model.predict(frame[:9]) == model.predict(baskets[:9]) == expected.predict(baskets[:9])


def test_a_share_at_the_threshold_and_an_item_in_every_basket_are_frequent():
    model = dalgo.Apriori(min_support=0.07).fit([["a", "b", "bag"]] * 7 + [["bag"]] * 93)
    assert counts(model)["a", "b"] == 7 and counts(model)["bag",] == 100
    assert all(mining.least_count(k / n, n) == k for n in range(1, 200) for k in range(1, n + 1))
    assert mining.least_count(0.0701, 100) == 8


def test_nulls_are_no_baskets_and_no_items_and_large_ids_stay_exact():
    big = 9007199254740993
    model = dalgo.Apriori(min_support=1).fit([[big, None, big - 1], None, [big - 1, big]])
    assert counts(model) == {(big,): 2, (big - 1,): 2, (big - 1, big): 2} and model.report_.dropped_rows == 1
    scored = dalgo.table({"items": [[big], None]}).predict(model, probability="p").drop("items")
    assert scored.to_arrow().to_pydict() == {"prediction": [[big - 1], None], "p": [[1.0], None]}
    lines = pa.table({"order": [1, None, 2, 1], "sku": ["a", "a", None, "b"]})
    model = dalgo.Apriori(min_count=1).fit(lines, transaction="order", item="sku")
    assert (counts(model)["a",], model.report_.training_rows, model.report_.dropped_rows) == (1, 2, 1)
    with pytest.raises(dalgo.UsageError, match="aggregate the order lines by 'order'"):
        model.predict(lines)
    with pytest.raises(dalgo.UsageError, match="items are text, but these are integer"):
        model.predict([[1]])


def test_too_many_candidates_are_refused_not_cut():
    with pytest.raises(dalgo.DataError, match="itemsets of 5 items would pass `max_candidates`"):
        dalgo.Apriori(max_candidates=200_000).fit([list(range(40))] * 10)
    assert len(counts(dalgo.Apriori(max_candidates=31).fit([list(range(5))]))) == 31
    with pytest.raises(dalgo.DataError, match="`max_candidates`, which is 30"):
        dalgo.Apriori(max_candidates=30).fit([list(range(5))])


@pytest.mark.parametrize(
    "params, data, options, message",
    [
        ({"min_count": 1, "min_support": 0.1}, [[1]], {}, "not both"),
        ({}, {"a": ["x"]}, {}, "'a' is text"),
        ({}, {"a": [2]}, {}, "'a' holds 2"),
        ({}, {"a": [1]}, {"item": "a"}, "found item"),
        ({}, ["milk bread"], {}, "each basket to be a list"),
        ({}, [[1, "a"]], {}, "one plain type"),
        ({}, [], {}, "no baskets"),
    ],
)
def test_mistakes_are_named(params, data, options, message):
    with pytest.raises(dalgo.DalgoError, match=message):
        dalgo.Apriori(**params).fit(data, **options)


@pytest.mark.parametrize(
    "name, known",
    [
        ("retail.dat.gz", {1000: 135, 882: 159}),
        ("mushroom.dat", {3000: 931, 1500: 56_693, 1000: 123_277}),
        ("chess.dat", {3000: 155, 2877: 622, 2557: 8_227, 2238: 48_731}),
        ("T10I4D100K.dat.gz", {1000: 385}),
    ],
)
def test_known_counts(known_data, name, known):
    table = dalgo.read(known_data / "itemsets" / name, format="baskets").cache()
    assert {n: dalgo.Apriori(min_count=n).fit(table).table("itemsets").count() for n in known} == known
