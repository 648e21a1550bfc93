import os
from pathlib import Path

import pandas as pd
import pytest

import dalgo
from dalgo.pipeline.examples import write_example
from tests.helpers import ROOT, oracle, write_text

SOURCES = """
params: {least: 2}
sources:
  orders: orders.csv
  people: people.csv
outputs: {t: out/t.csv}
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_text(
        Path("orders.csv"),
        "id,person,amount,state\n1,a,5.5,paid\n2,a,-1,paid\n2,b,,lost\n4,z,9,\n5,,3,paid\n",
    )
    write_text(Path("people.csv"), "name,boss\na,\nb,a\nc,q\n")

    def write(*lines, key="steps", source="orders"):
        items = "".join(f"      - {line}\n" for line in lines)
        return write_text(Path("p.yaml"), f"{SOURCES}tables:\n  t:\n    from: {source}\n    {key}:\n{items}")

    return write


@pytest.mark.parametrize(
    ("step", "call"),
    [
        ("fill: {amount: $least, state: none}", lambda t, _: t.fill(amount=2, state="none")),
        ("sample: 0.5", lambda t, _: t.sample(0.5)),
        ("sample: {rows: $least, seed: 3}", lambda t, _: t.sample(rows=2, seed=3)),
        (
            "split: {fractions: {a: 0.5, b: 0.5}, as: part, key: person}",
            lambda t, _: t.split({"a": 0.5, "b": 0.5}, as_="part", key="person"),
        ),
        ("union: [people, orders]", lambda t, p: t.union(p, t)),
        ("distinct: true", lambda t, _: t.distinct()),
        ("distinct: [person]", lambda t, _: t.distinct("person")),
        (
            "distinct: {by: person, order_by: amount desc}",
            lambda t, _: t.distinct("person", order_by="amount desc"),
        ),
        (
            "join: {with: people, on: {person: name}, how: full}",
            lambda t, p: t.join(p, {"person": "name"}, "full"),
        ),
        (
            "aggregate: {by: person, values: {n: count(*) * $least, k: $least}}",
            lambda t, _: t.aggregate("person", n="count(*) * 2", k="2"),
        ),
        (
            "window: {order_by: id desc, values: {n: sum(amount) + $least}}",
            lambda t, _: t.window([], "id desc", n="sum(amount) + 2"),
        ),
        ("sort: [person desc, amount]", lambda t, _: t.sort("person desc", "amount")),
        ("limit: $least", lambda t, _: t.limit(2)),
        (
            "derive: {person: '[person, state]'}\n      - explode: person",
            lambda t, _: t.derive(person="[person, state]").explode("person"),
        ),
    ],
)
def test_each_step_is_its_table_method(shop, cli, step, call):
    assert cli("check", shop(step)).exit_code == 0
    dalgo.run("p.yaml")
    call(dalgo.read("orders.csv"), dalgo.read("people.csv")).write("expected.csv")
    assert Path("out/t.csv").read_text() == Path("expected.csv").read_text()


@pytest.mark.parametrize(
    ("passing", "failing", "report"),
    [
        (
            "not_null: [id]",
            "not_null: [id, amount]",
            "not_null amount fails for 1 row, such as:\n    amount=null, id=2, person='b'",
        ),
        (
            "unique: [id, person]",
            "unique: id",
            "unique id fails for 1 repeated value, such as:\n    id=2, rows=2",
        ),
        ("rows: {min: $least, max: 5}", "rows: {max: $least}", "expected at most 2 rows, found 5"),
        (
            "range: {column: amount, min: -1}",
            "range: {column: amount, min: 0, max: 6}",
            "(min 0, max 6) fails for 2 rows",
        ),
        (
            "accepted: {column: state, values: [paid, lost]}",
            "accepted: {column: state, values: [paid]}",
            "state='lost'",
        ),
        (
            "references: {table: t, on: id}",
            "references: {table: people, on: {person: name}}",
            "1 row, such as:\n    person='z'",
        ),
        ("amount < 10", "amount > $least", "`amount > $least` fails for 1 row"),
        ("sql: sum(amount) > 0", "sql: count(amount) = count(*)", "is not true of the table"),
    ],
)
def test_each_check_passes_fails_and_warns(shop, cli, passing, failing, report):
    failed = cli("run", shop(passing, failing, key="checks"))
    assert failed.exit_code == 3 and "p.yaml:11: table t: " in failed.stderr and report in failed.stderr, (
        failed.stderr
    )
    assert not Path("out").exists()
    assert cli("run", shop(passing, key="checks")).exit_code == 0
    as_mapping = failing if ": " in failing else f"sql: {failing}"
    warned = dalgo.run(shop(f"{as_mapping}\n        warn: true", key="checks"))
    assert report in warned.nodes["t"].notes[0]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("not_nul: [id]", "Did you mean 'not_null'"),
        ("unique: idd", "Did you mean 'id'"),
        ("rows: {}", "expected `min`, `max` or both"),
        ("accepted: {column: state, values: [1]}", "is text but is compared with a number"),
        ("references: {table: peple, on: id}", "Did you mean 'people'"),
        ("sum(amount)", "true or false"),
    ],
)
def test_a_checks_own_mistakes(shop, cli, check, message):
    result = cli("check", shop(check, key="checks"))
    assert result.exit_code == 2 and "p.yaml:10" in result.stderr and message in result.stderr, result.stderr


def test_a_join_that_breaks_its_expectation_exits_3(shop, cli):
    result = cli("run", shop("join: {with: orders, on: {name: person}, expect: one_to_one}", source="people"))
    assert result.exit_code == 3 and "p.yaml:10: table t" in result.stderr and "person='a'" in result.stderr


def test_a_python_step_reaches_workers_with_its_local_imports(shop, cluster):
    write_text(Path("rates.py"), "TAX = 2\n")
    write_text(
        Path("logic.py"),
        "import os, rates\n\ndef tax(rows, "
        "plus):\n    return rows.assign(tax=rows.id * rates.TAX + plus, pid=os.getpid())\n",
    )
    shop("python: {function: 'logic:tax', adds: {tax: integer, pid: integer}, params: {plus: $least}}")
    dalgo.run("p.yaml", scheduler=cluster.scheduler_address)
    assert pd.read_csv("out/t.csv").tax.tolist() == [4, 6, 6, 10, 12] and os.getpid() not in set(
        pd.read_csv("out/t.csv").pid
    )
    write_text(Path("rates.py"), "TAX = 3\n")
    dalgo.run("p.yaml")
    assert pd.read_csv("out/t.csv").tax[0] == 5


def test_a_table_that_feeds_several_is_computed_once(shop):
    write_text(
        Path("logic.py"),
        "def note(rows):\n    with open('calls', 'a') as file:\n        file.write('x')\n    return rows\n",
    )
    shop("python: logic:note", "derive: {r: random()}")
    text = Path("p.yaml").read_text().replace("{t: out/t.csv}", "{t: out/t.csv, u: out/u.csv}")
    write_text(
        Path("p.yaml"), text + "    checks: [r < 1, {unique: r}]\n  u: {from: t, steps: [{filter: id > 0}]}\n"
    )
    dalgo.run("p.yaml")
    assert Path("calls").read_text() == "x"
    assert Path("out/t.csv").read_text() == Path("out/u.csv").read_text()


@pytest.mark.parametrize("step", ["aggregate: {by: state}", "filter: id = 2", "sort: id"])
def test_a_table_with_one_reader_is_counted_as_it_passes(shop, step):
    write_text(
        Path("logic.py"), "def note(rows):\n    open('calls', 'x').close()\n    return rows[rows.id < 5]\n"
    )
    text = shop("python: logic:note").read_text().replace("{t: out/t.csv}", "{u: out/u.csv}")
    result = dalgo.run(write_text(Path("p.yaml"), text + f"  u:\n    from: t\n    steps:\n      - {step}\n"))
    assert result.nodes["t"].rows == 4


def test_the_daily_example_equals_one_query(tmp_path):
    result = dalgo.run(write_example("daily", tmp_path))
    data = ROOT / "pipelines/data"
    expected = (
        oracle()
        .sql(
            f"""SELECT make_date(f.year, f.month, f.day) date, f.origin, count(*) flights,
            median(dep_delay) median_delay, sum(seats)::BIGINT seats, min(visib) worst_visibility
        FROM '{data}/flights/*.parquet' f
        LEFT JOIN '{data}/planes.parquet' USING (tailnum)
        LEFT JOIN '{data}/weather.parquet' USING (origin, time_hour)
        GROUP BY ALL ORDER BY ALL"""
        )
        .to_arrow_table()
    )
    found = dalgo.read(tmp_path / "out/daily").sort("date", "origin").select(expected.column_names).to_arrow()
    assert found.to_pydict() == expected.to_pydict()
    assert "fails for 7,602 rows" in result.nodes["departures"].notes[0]


def test_a_join_a_model_and_an_aggregate_of_its_scores(tmp_path):
    write_example("daily", tmp_path)
    file = write_text(
        tmp_path / "delays.yaml",
        """
        name: flight-delays
        params:
          late_after: 15
        sources:
          flights: data/flights/
          airlines: {path: data/airlines.csv, types: {carrier: text}}
        tables:
          labelled:
            from: flights
            steps:
              - filter: arr_delay IS NOT NULL
              - join: {with: airlines, on: carrier, how: left, expect: many_to_one}
              - derive:
                  late: arr_delay > $late_after
            checks:
              - not_null: [name]
              - rows: {min: 1000}
          scored:
            from: labelled
            steps:
              - predict: {model: lateness, as: predicted, probability: p_late}
          by_airline:
            from: scored
            steps:
              - aggregate:
                  by: [name]
                  values:
                    flights: count(*)
                    risk: avg(p_late)
        models:
          lateness:
            from: labelled
            algorithm: logistic_regression
            features: [distance, hour, carrier, origin]
            target: late
            params: {C: 1.0}
            holdout: 0.2
            checks: [roc_auc >= 0.6]
        outputs:
          scored: {path: out/scored, partition_by: [month]}
          by_airline: out/by_airline.csv
          lateness: out/lateness.dalgo
          lateness.coefficients: out/coefficients.parquet
        """,
    )
    dalgo.run(file, {"late_after": 30})
    scored, summary = pd.read_parquet(tmp_path / "out/scored"), pd.read_csv(tmp_path / "out/by_airline.csv")
    assert summary.flights.sum() == 327_346
    assert summary.risk.tolist() == pytest.approx(scored.groupby("name").p_late.mean().tolist())
