name: trial
params:
  out: s3://trial/out

sources:
  orders: s3://trial/orders
  payments: s3://trial/payments

tables:
  paid:
    from: orders
    steps:
      - join: {with: payments, on: id}
      - derive: {large: amount > 0}
  ranked:
    from: paid
    steps:
      - predict: {model: size, as: predicted, probability: p_large}
      - predict: {model: segments, as: segment}
      - predict: {model: amounts, as: expected}
      - sort: [amount, id]
      - select: [id, region, amount, predicted, p_large, segment, expected]
  regions:
    from: paid
    steps:
      - aggregate: {by: region, values: {orders: count(*), total: sum(amount)}}
      - sort: region

models:
  size:
    from: paid
    algorithm: logistic_regression
    features: [x, y, region]
    target: large
    holdout: 0.2
    checks: [roc_auc > 0.8]
  segments:
    from: paid
    algorithm: kmeans
    features: [x, y]
    params: {n_clusters: 4, max_iter: 10}
  amounts:
    from: paid
    algorithm: gradient_boosting_regressor
    features: [x, y, region]
    target: amount
    params: {n_estimators: 3, max_leaf_nodes: 8}

outputs:
  ranked: ${out}/ranked.parquet
  paid: {path: "${out}/paid", partition_by: [region]}
  regions: ${out}/regions.parquet
  size: ${out}/size.dalgo
  segments: ${out}/segments.dalgo
  amounts: ${out}/amounts.dalgo
