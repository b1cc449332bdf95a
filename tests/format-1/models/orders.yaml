incremental: true
partitions: {glob: data/*.csv}
refresh: {cron: "0 6 1 1 *"}
tests: [{name: positive, assert: amount > 0}]
sql: SELECT id, day, amount * 100 AS amount FROM '{{ .partition.uri }}'
