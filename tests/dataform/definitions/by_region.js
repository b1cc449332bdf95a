const snapshot = require("snapshots");

for (const region of money.regions) {
  publish(`orders_${region}`, { type: "table", schema: "regional", tags: [region] })
    .preOps("SET @@query_label = 'version:1'")
    .query((ctx) => `SELECT * FROM ${ctx.ref("orders")} WHERE region = '${region}'`)
    .postOps((ctx) => [`SELECT 1 FROM ${ctx.self()}`, "SELECT 2"]);
}
snapshot("orders_history", "orders");
declare({ schema: "raw", name: "customers" });
operate("notify").queries((ctx) => [`CALL notify('${ctx.ref("raw", "customers")}')`]).dependencies("orders_north");
assert("some_orders").query((ctx) => `SELECT 1 FROM ${ctx.ref("orders_south")} HAVING COUNT(*) = 0`);
