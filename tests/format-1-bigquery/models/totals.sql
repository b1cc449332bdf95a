-- @materialize: true
SELECT id, SUM(amount) AS amount FROM order_log GROUP BY id
