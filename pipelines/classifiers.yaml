name: classifiers
description: Compare four classifiers of late flights by cross-validation, and test the best on the year's last weeks.

sources:
  flights: data/flights/

tables:
  departed:
    from: flights
    steps:
      - filter: arr_delay IS NOT NULL AND origin = 'LGA'
      - derive:
          date: make_date(year, month, day)
          late: arr_delay > 15

models:
  lateness:
    from: departed
    algorithm: best_of
    features: [dep_delay, distance, hour, carrier] # all known at take-off
    target: late
    scale: standard
    holdout: {time: date, last: 6 weeks} # no part in the choice
    cv: {folds: 4, key: date} # one day's flights share its weather, so they share a fold
    refit: true
    params:
      metric: roc_auc
      candidates:
        - {algorithm: logistic_regression}
        - {algorithm: naive_bayes}
        - {algorithm: linear_svc, params: {C: 0.1}}
        - {algorithm: mlp_classifier, params: {hidden_layer_sizes: [16], early_stopping: true}}
    checks: [roc_auc >= 0.8]
  minutes:
    from: departed
    algorithm: lasso
    features: [dep_delay, distance, hour, carrier]
    target: arr_delay
    scale: standard
    holdout: {fraction: 0.2, key: date}
    tune: {alpha: [0.01, 0.1, 1.0], metric: mae}

outputs:
  lateness: out/lateness.dalgo
  lateness.leaderboard: out/leaderboard.csv
  lateness.confusion: out/confusion.csv
  lateness.roc: out/roc.csv
  minutes.coefficients: out/coefficients.csv
