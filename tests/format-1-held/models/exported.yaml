incremental: true
partitions: {glob: data/*.csv}
sql: SELECT id, gross(amount) AS amount FROM '{{ .partition.uri }}'
post_exec: COPY exported TO 'exported.csv'
