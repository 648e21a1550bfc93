name: nightly
description: Score each day's flights with the model that the weekly retrain has put in production.

schedule: {cron: "0 3 * * *", timezone: America/New_York, lookback: 2, timeout: 30m}

params: # for a plain `dalgo run`
  start: 2013-02-04
  end: 2013-02-05

sources:
  flights: data/flights/

models:
  lateness: {load: models/lateness}

tables:
  scored:
    from: flights
    steps:
      - derive:
          date: make_date(year, month, day)
          weekday: dayname(date)
      - filter: date >= $start AND date < $end
      - predict: {model: lateness, as: predicted, probability: p_late}
      - select: [date, carrier, flight, origin, dest, predicted, p_late]
    checks:
      - rows: {min: 1}

outputs:
  scored:
    path: out/scored
    partition_by: [date]
    replace_where: date >= $start AND date < $end
