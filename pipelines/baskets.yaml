name: baskets
description: Find which airports the same aircraft serves in a week, as a shop finds what sells together.

params:
  support: 0.002 # try --set support=0.01

sources:
  flights: data/flights/

tables:
  lines: # like order lines: an aircraft's week is the order, and a destination the item
    from: flights
    steps:
      - filter: tailnum IS NOT NULL
      - derive:
          rota: tailnum || ' ' || strftime(make_date(year, month, day), '%G-W%V')
  strongest:
    from: together.rules
    steps:
      - sort: [lift desc]
      - limit: 50
      - derive:
          antecedent: array_to_string(antecedent, ' ')
          consequent: array_to_string(consequent, ' ')
  suggested:
    from: lines
    steps:
      - aggregate:
          by: [rota]
          values:
            items: list_sort(list(DISTINCT dest))
      - predict: {model: together, as: likely_too, probability: confidence}

models:
  together:
    from: lines
    algorithm: apriori
    transaction: rota
    item: dest
    params: {min_support: $support, min_confidence: 0.25, min_lift: 1.5, n_recommendations: 3}
    checks: [longest >= 2]

outputs:
  together.itemsets: out/itemsets.parquet
  strongest: out/rules.csv
  suggested: out/suggested.parquet
