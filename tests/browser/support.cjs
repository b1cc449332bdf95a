// Starts the binary on a temporary project, and opens its page in Chromium.

const assert = require("node:assert");
const { execSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { chromium } = require("playwright-core");

const BINARY = process.env.DOWNRIVER_BINARY ?? path.join(__dirname, "../../target/debug/downriver");

function launch() {
  const executablePath = process.env.CHROMIUM ?? execSync("command -v chromium").toString().trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Everything is closed when `test` ends. A script error or an outside request fails it. */
async function open(test, browser, files, command = "dev") {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), "downriver-"));
  const write = (name, text) => {
    fs.mkdirSync(path.dirname(path.join(root, name)), { recursive: true });
    fs.writeFileSync(path.join(root, name), text);
  };
  Object.entries(files).forEach(([name, text]) => write(name, text));
  const token = "a-token-for-the-tests";
  const env = { HOME: root, DOWNRIVER_TOKEN: token, GOOGLE_APPLICATION_CREDENTIALS: path.join(root, "no-key.json"), AWS_EC2_METADATA_DISABLED: "true" };
  const daemon = spawn(BINARY, [command, "--listen", "0"], { cwd: root, env, stdio: ["ignore", "ignore", "pipe"] });
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
  const faults = [];
  test.after(async () => {
    await page.close();
    daemon.kill();
    await once(daemon, "exit");
    fs.rmSync(root, { recursive: true });
    assert.deepEqual(faults, []);
  });
  const url = await new Promise((resolve, reject) => {
    let log = "";
    daemon.stderr.on("data", (text) => (log += text).replace(/listening on (\S+) /, (_, found) => resolve(found)));
    daemon.on("exit", () => reject(new Error(log)));
  });
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  page.setDefaultTimeout(180_000);
  await page.goto(`${url}/?token=${token}`);
  await page.getByText("Last run:").waitFor();
  const node = (name) => page.locator(".node").filter({ has: page.getByText(name, { exact: true }) });
  const shows = (name, words) => node(name).locator(".badge").getByText(words, { exact: true }).waitFor();
  const click = (name) => page.getByRole("button", { name, exact: true }).click();
  return { page, write, node, shows, click };
}

module.exports = { launch, open };
