incremental: true
sql: SELECT id, amount FROM orders {{ if incremental }} WHERE id > (SELECT MAX(id) FROM order_log) {{ end }}
