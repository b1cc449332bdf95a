regions: [north, south]
