# Each file is a partition. Only new and changed files are loaded, and rows outlive their file.
type: model
incremental: true
refresh:
  cron: "0 8 * * *"
partitions:
  glob: data/*/*/commits_*.parquet
sql: SELECT * FROM read_parquet('{{ .partition.uri }}')
tests:
  - name: each commit is loaded once
    sql: SELECT commit_hash FROM commits GROUP BY commit_hash HAVING count(*) > 1
