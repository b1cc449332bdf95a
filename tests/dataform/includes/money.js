const { rates } = require("./lib/rates.json");
const regions = require("includes/lib/regions.yaml").asJson.regions;

module.exports = {
  regions,
  convert: (column) => `ROUND(${column} * ${rates[dataform.projectConfig.vars.currency]}, 2)`,
};
