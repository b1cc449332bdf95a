incremental: true
state: {sql: SELECT max(id) AS id FROM latest}
output: {unique_key: day}
sql: |
  SELECT day, max(id) AS id FROM orders {{ if incremental }} WHERE id > {{ .state.id }} {{ end }} GROUP BY day
