-- @materialize: true
SELECT day, sum(amount) AS amount FROM large GROUP BY day
