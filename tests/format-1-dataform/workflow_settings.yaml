defaultProject: shop
defaultLocation: EU
defaultDataset: sales
defaultAssertionDataset: checks
