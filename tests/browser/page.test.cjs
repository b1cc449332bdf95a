// The web page, in Chromium, against the binary.

const assert = require("node:assert/strict");
const { after, before, test } = require("node:test");
const { launch, open } = require("./support.cjs");

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

const table = (sql) => `-- @materialize: true\n${sql}\n`;
const orders = (amount) => table(`SELECT range AS id, range % 10 AS shop, if(range = 0, ${amount}, 1) AS amount FROM range(100)`);
const SHOP = {
  "models/orders.sql": orders(1),
  "models/by_shop.sql": table("SELECT shop, sum(amount) AS amount FROM orders GROUP BY shop"),
  "models/ids.sql": table("SELECT id FROM orders"),
};

test("a save changes the graph, and an error shows until it is mended", async (t) => {
  const { page, write, node, shows, click } = await open(t, browser, SHOP);
  await shows("ids", "built");
  write("models/orders.sql", orders(5));
  await shows("by_shop", "sliced");
  await shows("orders", "built");
  await shows("ids", "untouched");
  await node("orders").click();
  await click("SQL");
  await page.locator("ins", { hasText: "range = 0, 5" }).waitFor();

  write("models/newer.sql", "SELECT\n{{ if }} FROM ids");
  await page.getByRole("alert").getByText("models/newer.sql:2").waitFor();
  await shows("newer", "failed");
  write("models/newer.sql", "SELECT * FROM ids");
  await shows("newer", "built");
  await page.getByRole("alert").getByText("models/newer.sql").waitFor({ state: "detached" });
});

test("an errored partition is retried among 2,000", async (t) => {
  // Partition 1876 fails while a file is missing that the daemon cannot know of.
  const sql = `SELECT {{ .partition.n }} AS n {{ if eq (toString .partition.n) "1876" }} FROM read_text(lower('GATE.txt')) HAVING if(count(*) = 0, error('the gate is shut'), true) {{ end }}`;
  const model = `incremental: true\npartitions: {sql: SELECT range AS n FROM range(2000)}\nsql: |\n  ${sql}`;
  const { page, write, node, shows, click } = await open(t, browser, { "models/days.yaml": model });
  await shows("days", "failed");
  await node("days").click();
  await click("Partitions");
  await page.getByText("1 to 50 of 2,000").waitFor();
  await click("Errored 1");
  await page.getByRole("cell").getByText("the gate is shut").waitFor();
  await click("Pause");
  await page.getByText("Paused").waitFor();
  write("gate.txt", "open");
  await click("Retry");
  await page.getByText("No partition is errored.").waitFor();
  await node("days").getByText("1 row", { exact: true }).waitFor();
});

test("a tagged full refresh shows its plan, and runs when it is confirmed", async (t) => {
  const incremental = (config, from) => `config { type: 'incremental', ${config} }\nSELECT * FROM ${from} \${when(incremental(), 'WHERE false')}`;
  const { page, node, shows, click } = await open(t, browser, {
    "workflow_settings.yaml": "defaultProject: shop\ndefaultDataset: main\ndefaultLocation: EU",
    "downriver.yaml": "dialect: duckdb\nschedules: [{cron: '0 6 * * *', tags: [sessions]}]",
    "definitions/events.sqlx": incremental("", "range(5)"),
    "definitions/sessions.sqlx": incremental("tags: ['sessions']", "${ref('events')}"),
    "definitions/report.sqlx": "config { type: 'table' }\nSELECT count(*) AS n FROM ${ref('sessions')}",
  }, "watch");
  await click("Start a run");
  await page.getByRole("group", { name: "Tags" }).getByLabel("sessions").check();
  await page.getByLabel("Include dependents").check();
  await page.getByLabel("Full refresh").check();
  await shows("sessions", "will run: full");
  await shows("report", "will run: full");
  await shows("events", "untouched");
  await click("Run this plan");
  await page.getByText("Last run: 2 built").waitFor();
  await node("sessions").getByText("5 rows").waitFor();
  await shows("events", "untouched");
  await click("Runs");
  await page.getByRole("heading", { name: "Refresh at" }).waitFor();
  assert.deepEqual(await page.locator(".timeline button").allTextContents(), ["sessions", "report"]);
  await page.locator(".due", { hasText: "sessions" }).waitFor();
});

test("a held change is let through", async (t) => {
  const model = (n) => `incremental: true\nchange_mode: manual\nsql: SELECT ${n} AS n`;
  const { page, write, node, shows, click } = await open(t, browser, { "models/log.yaml": model(1) }, "watch");
  write("models/log.yaml", model(22));
  await shows("log", "held");
  await node("log").click();
  await click("Let through: rebuild it all…");
  await click("Run this plan");
  await shows("log", "built");
  await node("log").click();
  await click("Rows");
  await page.getByRole("cell", { name: "22" }).waitFor();
});

test("among 1,000 nodes, the keyboard finds one, follows its edges and focuses on it", async (t) => {
  const model = (index) => [`models/m${index}.sql`, index ? `FROM m${(index - 1) >> 1}` : "SELECT 1 AS n"];
  const { page } = await open(t, browser, Object.fromEntries(Array.from({ length: 1000 }, (_, index) => model(index))));
  await page.locator(".node").nth(999).waitFor({ state: "attached" });
  const focused = () => page.locator(":focus").getAttribute("data-id");
  await page.keyboard.type("/m777");
  await page.keyboard.press("Enter");
  assert.equal(await focused(), "m777");
  await page.keyboard.press("ArrowLeft");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "m388" }).waitFor();
  while ((await page.locator(":focus").textContent()) !== "Upstream") await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByText("Upstream of m388: 9 of 1000").waitFor();
  await page.keyboard.press("Escape");
  assert.equal(await focused(), "m388");
});

test("names, SQL, errors and values stay text", async (t) => {
  const markup = "<img src=x onerror=alert(1)>";
  const { page, node, click } = await open(t, browser, {
    [`models/${markup}.sql`]: table(`SELECT '${markup}' AS "${markup}"`),
    "models/bad.sql": table(`SELECT error('${markup}') AS n`),
  });
  const expectText = async (selector) => {
    await page.locator(selector).getByText(markup).first().waitFor();
    assert.equal(await page.locator("img").count(), 0);
  };
  await node("bad").click();
  await expectText(".problem");
  await node(markup).click();
  await click("SQL");
  await expectText(".code");
  await click("Rows");
  await expectText("tbody");
  await click("Runs");
  await expectText(".timeline");
});
