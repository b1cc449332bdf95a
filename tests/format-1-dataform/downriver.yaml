engine: duckdb
sources:
  raw.orders: data/orders.csv
