incremental: true
partitions: {glob: data/*.csv}
sql: SELECT id, amount * 10 AS amount FROM '{{ .partition.uri }}'
