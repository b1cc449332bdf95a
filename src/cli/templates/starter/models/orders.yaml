# Each file is a partition. Only new and changed files are loaded.
incremental: true
partitions:
  glob: data/orders/*.csv
sql: SELECT * FROM read_csv('{{ .partition.uri }}')
tests:
  - name: amounts are positive
    assert: amount > 0
