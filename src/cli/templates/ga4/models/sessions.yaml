tests:
  - name: each session is one row
    sql: SELECT session_id FROM sessions GROUP BY session_id HAVING count(*) > 1
  - name: a session ends after it starts
    assert: ended_at >= started_at
