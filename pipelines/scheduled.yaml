name: retrain
description: Retrain a model of late flights each week behind a gate; nightly.yaml scores each day with the winner.

# The data is from 2013, so replay it, and then look back:
#   dalgo backfill pipeline.yaml --from 2013-02-04 --to 2013-03-04
#   dalgo backfill nightly.yaml --from 2013-03-04 --to 2013-03-11
#   dalgo history pipeline.yaml; dalgo report pipeline.yaml; dalgo rollback pipeline.yaml
# With live data, `dalgo schedule` runs each of the two files.

schedule: {cron: "0 2 * * MON", timezone: America/New_York}

params: # for a plain `dalgo run`
  start: 2013-01-28
  end: 2013-02-04

sources:
  flights: data/flights/

tables:
  recent:
    from: flights
    steps:
      - derive:
          date: make_date(year, month, day)
          weekday: dayname(date)
          late: arr_delay > 15
      - filter: date >= $end - 56 AND date < $end AND late IS NOT NULL
    checks:
      - rows: {min: 10000}

models:
  lateness:
    from: recent
    algorithm: logistic_regression
    features: [distance, hour, carrier, origin, weekday]
    target: late
    holdout: {time: date, last: 7 days} # a week that neither this model nor production's has seen
    checks: [roc_auc >= 0.55]

outputs:
  lateness:
    path: models/lateness
    versioned: true
    publish_if: {beats: production, metric: roc_auc, margin: 0.002}
