SELECT * FROM orders WHERE amount >= 200
