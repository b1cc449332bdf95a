-- @materialize: true
-- Put a table of your own in place of these rows. Changes to it are then noticed.
SELECT *
FROM UNNEST([
    STRUCT(1 AS order_id, DATE '2027-01-01' AS ordered_on, 40 AS amount),
    STRUCT(2 AS order_id, DATE '2027-01-01' AS ordered_on, 125 AS amount),
    STRUCT(3 AS order_id, DATE '2027-01-02' AS ordered_on, 60 AS amount)
])
