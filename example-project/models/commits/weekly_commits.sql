-- @materialize: true
SELECT
    date_trunc('week', committed_at) AS week,
    component,
    count(*) AS commits,
    sum(lines_added + lines_removed) AS lines_changed
FROM commits
GROUP BY ALL
