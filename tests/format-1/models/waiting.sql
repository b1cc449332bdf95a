-- @materialize: true
-- @refresh.ref_update: false
SELECT day, count(*) AS orders FROM orders GROUP BY day
