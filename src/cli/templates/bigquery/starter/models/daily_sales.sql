-- @materialize: true
SELECT
    ordered_on,
    COUNT(*) AS orders,
    COUNTIF(amount >= {{ .env.large_order }}) AS large_orders,
    SUM(amount) AS revenue
FROM orders
GROUP BY ordered_on
