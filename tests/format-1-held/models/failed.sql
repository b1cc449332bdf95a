-- @materialize: true
SELECT sum(amont) AS amount FROM held
