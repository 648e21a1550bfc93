name: network
description: Learn how season, time, airline and delays depend on each other, and predict from partial evidence.

sources:
  flights: data/flights/

tables:
  facts:
    from: flights
    steps:
      - derive:
          quarter: (month + 2) // 3
          time: CASE WHEN hour < 12 THEN 'morning' WHEN hour < 17 THEN 'afternoon' ELSE 'evening' END
          haul: CASE WHEN distance < 1000 THEN 'short' ELSE 'long' END
          left_late: dep_delay > 15 # null for a cancelled flight
          arrived_late: arr_delay > 15
      - select: [quarter, time, origin, carrier, haul, left_late, arrived_late]
  risks: # a null is evidence that is missing, and is summed over
    from: facts
    steps:
      - distinct: {by: [quarter, time, origin, carrier, haul, left_late]}
      - drop: [arrived_late]
      - predict: {model: delays, as: likely_late, probability: p_late}

models:
  delays:
    from: facts
    algorithm: bayesian_network
    features: [quarter, time, origin, carrier, haul, left_late]
    target: arrived_late
    missing: drop
    params: {alpha: 1.0, max_parents: 3}
    checks: [edges >= 5]

outputs:
  delays: out/delays.dalgo
  delays.edges: out/edges.csv
  delays.probabilities: out/probabilities.csv
  risks: out/risks.csv
