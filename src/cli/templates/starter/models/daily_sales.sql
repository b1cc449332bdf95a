-- @materialize: true
SELECT
    ordered_on,
    count(*) AS orders,
    count(*) FILTER (WHERE amount >= {{ .env.large_order }}) AS large_orders,
    sum(amount) AS revenue
FROM orders
GROUP BY ordered_on
