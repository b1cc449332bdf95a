bigquery:
  partition_by: ordered_on
tests:
  - name: amounts are positive
    assert: amount > 0
