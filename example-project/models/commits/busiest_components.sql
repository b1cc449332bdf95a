-- With no `materialize`, a model is a view.
SELECT component, sum(commits) AS commits, sum(lines_changed) AS lines_changed
FROM weekly_commits
GROUP BY component
ORDER BY commits DESC
