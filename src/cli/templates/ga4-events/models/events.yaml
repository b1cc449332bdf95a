# A date can have up to three shards. The daily one counts, else the fresh one, else the intraday one.
partitions:
  sql: |
    SELECT file AS uri
    FROM (
      SELECT file, regexp_extract(file, '.*events_(fresh_|intraday_)?(\d{8})', ['kind', 'day']) AS shard
      FROM glob('{{ .env.ga4_files }}')
    )
    WHERE shard.day <> ''
    QUALIFY rank() OVER (PARTITION BY shard.day ORDER BY shard.kind) = 1
    ORDER BY shard.day, file
