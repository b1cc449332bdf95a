defaultProject: shop
defaultLocation: EU
defaultDataset: core
defaultAssertionDataset: checks
vars:
  currency: EUR
  days: "3"
