bigquery:
  partition_by: event_date
  cluster_by: [user_pseudo_id]
