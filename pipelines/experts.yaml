name: experts
description: Forecast each day's share of late flights from five rules of thumb, weighed by their record.

params:
  rate: adahedge # try --set rate=fixed

sources:
  flights: data/flights/

tables:
  forecasts: # each uses only earlier days
    from: flights
    steps:
      - derive:
          date: make_date(year, month, day)
      - aggregate:
          by: [date]
          values:
            late: avg((arr_delay > 15)::INTEGER)
      - window:
          order_by: [date]
          values:
            yesterday: lag(late)
            last_week: lag(late, 7)
            year_so_far: (sum(late) - late) / (count(*) - 1)
      - filter: last_week IS NOT NULL
      - derive:
          halfway: (yesterday + year_so_far) / 2
          optimist: "0.1"

models:
  panel:
    from: forecasts
    algorithm: multiplicative_weights
    features: [yesterday, last_week, year_so_far, halfway, optimist]
    target: late
    order_by: date
    params: {loss: squared, rate: $rate}
    checks: [regret <= regret_bound]

outputs:
  panel: out/panel.dalgo
  panel.weights: out/weights.csv
  panel.predictions: out/predictions.csv
