-- @materialize: true
SELECT id, id * 10 AS amount FROM UNNEST([1, 2]) AS id
