type: connector
driver: duckdb
init_sql: |
  CREATE SCHEMA IF NOT EXISTS cache;
  SET search_path = 'main,cache';
  CREATE TABLE rates AS SELECT 25 AS vat;
  CREATE MACRO gross(net) AS net + (SELECT vat FROM rates);
