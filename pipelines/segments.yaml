name: segments
description: Find the kinds of customer in a year of synthetic orders, describe them, and list the oddest.

sources:
  orders: data/customer_orders.parquet # synthetic: 1,500 made-up customers of four kinds

tables:
  customers:
    from: orders
    steps:
      - aggregate:
          by: [customer]
          values:
            orders: count(*)
            spend: sum(amount)
            basket: avg(items)
            price: sum(amount) / sum(items)
            discount: avg(discount)
      - derive: # counts and money are skewed, and distances work better on their logarithms
          log_orders: ln(orders)
          log_spend: ln(spend)
          log_basket: ln(basket)
          log_price: ln(price)
  segmented:
    from: customers
    steps:
      - predict: {model: segments, as: segment}
      - drop: [log_orders, log_spend, log_basket, log_price]
  profiles:
    from: segmented
    steps:
      - aggregate:
          by: [segment]
          values:
            customers: count(*)
            orders: median(orders)
            spend: "round(median(spend), 2)"
            basket: "round(median(basket), 1)"
            price: "round(median(price), 2)"
            discount: "round(median(discount), 2)"
      - sort: segment
  unusual:
    from: customers
    steps:
      - transform: {model: density}
      - sort: log_density
      - limit: 15
      - select: [customer, orders, spend, basket, price, discount, log_density]

models:
  segments:
    from: customers
    algorithm: chain
    features: [log_orders, log_spend, log_basket, log_price, discount]
    scale: standard
    params:
      steps:
        - {algorithm: pca, params: {n_components: 0.95}}
        - kmeans
    tune: {kmeans__n_clusters: [2, 3, 4, 5, 6, 8]} # by the silhouette
    checks: [silhouette >= 0.5, smallest_cluster >= 0.05]
  density:
    from: customers
    algorithm: gaussian_mixture
    features: [log_orders, log_basket, log_price, discount]
    scale: standard
    params: {n_components: 4}
    checks: [converged]

outputs:
  segmented: out/customers.parquet
  profiles: out/profiles.csv
  unusual: out/unusual.csv
  segments: out/segments.dalgo
  segments.leaderboard: out/choice_of_k.csv
