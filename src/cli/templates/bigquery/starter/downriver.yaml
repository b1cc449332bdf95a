engine: bigquery
bigquery:
  project: # the id of your Google Cloud project
  dataset: shop
vars:
  large_order: 100
