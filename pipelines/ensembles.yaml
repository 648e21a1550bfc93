name: ensembles
description: Compare a tree, bagging, boosting and a stack at telling which New York flights arrive late.

params:
  share: 0.3 # of the flights; try --set share=1
  trees: 50
  rounds: 200

sources:
  flights: data/flights/

tables:
  labelled:
    from: flights
    steps:
      - filter: arr_delay IS NOT NULL
      - sample: $share
      - derive:
          late: arr_delay > 15
          weekday: dayname(make_date(year, month, day))
          day_of_year: dayofyear(make_date(year, month, day))
  of_bagging: {from: bagging.metrics, steps: [derive: {model: "'bagging'"}]}
  of_boosting: {from: boosting.metrics, steps: [derive: {model: "'boosting'"}]}
  of_stack: {from: stack.metrics, steps: [derive: {model: "'stack'"}]}
  comparison:
    from: tree.metrics
    steps:
      - derive: {model: "'tree'"}
      - union: [of_bagging, of_boosting, of_stack]
      - aggregate:
          by: [model]
          values:
            roc_auc: max(value) FILTER (name = 'roc_auc')
            log_loss: max(value) FILTER (name = 'log_loss')
      - sort: [log_loss]

models:
  tree:
    <<: &task # the same rows and the same holdout for all four
      from: labelled
      features: [day_of_year, weekday, hour, distance, carrier, origin, dest]
      target: late
      holdout: 0.2
    algorithm: decision_tree_classifier
    params: {max_depth: 5, min_samples_leaf: 50}
  bagging:
    <<: *task
    algorithm: bagging_classifier
    params:
      estimator: {algorithm: decision_tree_classifier, params: {min_samples_leaf: 20}}
      n_estimators: $trees
      oob_score: true
  boosting:
    <<: *task
    algorithm: gradient_boosting_classifier
    params: {n_estimators: $rounds, n_iter_no_change: 10}
  stack:
    <<: *task
    algorithm: stacking_classifier
    params:
      estimators:
        - {name: boosting, algorithm: gradient_boosting_classifier, params: {n_estimators: $rounds}}
        - {name: forest, algorithm: random_forest_classifier, params: {n_estimators: $trees, min_samples_leaf: 10}}
        - {name: linear, algorithm: logistic_regression}
      final_estimator: logistic_regression
      cv: 3
    checks: [roc_auc >= 0.6]

outputs:
  comparison: out/comparison.csv
  tree.rules: out/rules.csv
  boosting.importances: out/importances.csv
  stack.members: out/members.csv
  stack: out/stack.dalgo
