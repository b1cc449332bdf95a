# A session's events are at most this far from its date, so a late event reads only the days around it.
reach: 2d
bigquery:
  partition_by: session_date
  cluster_by: [user_pseudo_id]
