incremental: true
sql: SELECT id, amount FROM exported {{ if incremental }} WHERE id > (SELECT max(id) FROM appended) {{ end }}
