// A real n8n on loopback, with everything that calls out turned off.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "../../scripts/postgres.js";

const PACKAGE = {
  private: true,
  // The last two are peer dependencies, which `--legacy-peer-deps` leaves out.
  dependencies: { n8n: "2.8.4", "@opentelemetry/core": "2.1.0", "date-fns": "2.30.0" },
  // n8n takes its xlsx from outside npm's registry.
  overrides: { xlsx: "0.18.5", "@langchain/langgraph-checkpoint": "1.0.0" },
};

const TURNED_OFF = [
  "N8N_DIAGNOSTICS_ENABLED",
  "N8N_VERSION_NOTIFICATIONS_ENABLED",
  "N8N_VERSION_NOTIFICATIONS_WHATS_NEW_ENABLED",
  "N8N_TEMPLATES_ENABLED",
  "N8N_DYNAMIC_BANNERS_ENABLED",
  "N8N_HIRING_BANNER_ENABLED",
  "N8N_PERSONALIZATION_ENABLED",
  "N8N_COMMUNITY_PACKAGES_ENABLED",
  "N8N_VERIFIED_PACKAGES_ENABLED",
  "N8N_LICENSE_AUTO_RENEW_ENABLED",
  "N8N_PYTHON_ENABLED",
];

/** Returns the path of n8n's command. A folder that has it already is left as it is. */
export function install(folder) {
  const command = join(folder, "node_modules/n8n/bin/n8n");
  if (existsSync(command)) return command;
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "package.json"), JSON.stringify(PACKAGE), { flag: "wx" });
  const flags = ["--ignore-scripts", "--legacy-peer-deps", "--no-audit", "--no-fund"];
  execFileSync("npm", ["install", ...flags], { cwd: folder, stdio: "inherit" });
  return command;
}

export async function until(what, condition, timeoutMs = 300_000) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(250)) {
    const value = await condition();
    if (value) return value;
  }
  throw new Error(`Gave up waiting until ${what}.`);
}

/** n8n keeps its files and its log in `home`, and its tables in the database `n8n`. */
export async function startN8n(command, home, databasePort) {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const env = {
    ...Object.fromEntries(TURNED_OFF.map((name) => [name, "false"])),
    PATH: process.env.PATH,
    HOME: home,
    N8N_USER_FOLDER: home,
    N8N_HOST: "127.0.0.1",
    N8N_LISTEN_ADDRESS: "127.0.0.1",
    N8N_PORT: port,
    N8N_RUNNERS_BROKER_LISTEN_ADDRESS: "127.0.0.1",
    N8N_RUNNERS_BROKER_PORT: await freePort(),
    N8N_LICENSE_SERVER_URL: `${url}/no-license-server`,
    DB_TYPE: "postgresdb",
    DB_POSTGRESDB_HOST: "127.0.0.1",
    DB_POSTGRESDB_PORT: databasePort,
    DB_POSTGRESDB_DATABASE: "n8n",
    DB_POSTGRESDB_USER: "postgres",
  };
  const logFile = join(home, "n8n.log");
  const log = openSync(logFile, "a");
  let child;
  const running = () => child.exitCode === null && child.signalCode === null;

  async function start() {
    // In a process group of its own, so that its task runner ends with it.
    child = spawn(process.execPath, [command, "start"], {
      env,
      cwd: home,
      stdio: ["ignore", log, log],
      detached: true,
    });
    await until("n8n has started", async () => {
      if (!running()) throw new Error(`n8n has ended:\n${readFileSync(logFile, "utf8").slice(-2000)}`);
      const response = await fetch(`${url}/rest/settings`).catch(() => null);
      return (await response?.text())?.startsWith("{");
    });
  }
  function kill() {
    if (!running()) return Promise.resolve();
    process.kill(-child.pid, "SIGKILL");
    return once(child, "exit");
  }
  process.once("exit", kill);
  await start();
  return { url, start, kill };
}

/** Makes the owner's account, and returns a function that calls n8n as its editor does. */
export async function signUp(url) {
  let cookie = "";
  async function call(method, path, body) {
    const headers = { cookie, "content-type": "application/json" };
    const response = await fetch(`${url}/rest${path}`, { method, headers, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${await response.text()}`);
    cookie = response.headers.get("set-cookie")?.split(";")[0] ?? cookie;
    return (await response.json()).data;
  }
  await call("POST", "/owner/setup", {
    email: "a@example.com",
    firstName: "A",
    lastName: "B",
    password: "Example-123",
  });
  return call;
}
