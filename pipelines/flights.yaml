name: flights
description: Model which New York flights of 2013 arrive late, cluster them, and publish the scores.

params:
  late_after: 15 # minutes; try --set late_after=30
  segments: 6

sources:
  flights: data/flights/

tables:
  labelled:
    from: flights
    steps:
      - filter: arr_delay IS NOT NULL # cancelled and diverted flights have no delay
      - derive:
          date: make_date(year, month, day)
          late: arr_delay > $late_after
          month_name: monthname(date)
          weekday: dayname(date)
  scored:
    from: labelled
    steps:
      - predict: {model: lateness, as: predicted, probability: p_late}
      - predict: {model: segments, as: segment}
      - select: [date, month, carrier, flight, origin, dest, late, predicted, p_late, segment]

models:
  lateness:
    from: labelled
    algorithm: logistic_regression
    features: [distance, hour, carrier, origin, month_name, weekday] # all known before departure
    target: late
    params: {C: 1.0}
    holdout: 0.2
    checks: [roc_auc >= 0.6, converged]
  segments:
    from: labelled
    algorithm: kmeans
    features: [distance, hour, dep_delay, arr_delay]
    scale: standard
    params: {n_clusters: $segments}

outputs:
  scored: {path: out/scored, partition_by: [month]}
  lateness: out/lateness.dalgo
  lateness.coefficients: out/coefficients.csv
  segments: out/segments.dalgo
  segments.centers: out/centers.csv
