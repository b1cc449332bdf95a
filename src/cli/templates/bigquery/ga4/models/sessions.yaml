# A session takes its source from no visit that is older than the lookback.
reach: "{{ add .env.lookback_days 1 }}d"
bigquery:
  partition_by: session_date
  cluster_by: [user_pseudo_id]
tests:
  - name: each session is one row
    sql: SELECT session_id FROM sessions GROUP BY session_id HAVING COUNT(*) > 1
