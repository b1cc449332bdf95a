env:
  large_order: 100
