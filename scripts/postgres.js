// Throwaway PostgreSQL and PgBouncer servers on loopback, for the tests and the benchmarks.
import { execFile, execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export function findProgram(name) {
  const debian = existsSync("/usr/lib/postgresql") ? readdirSync("/usr/lib/postgresql").sort().reverse() : [];
  const folders = [
    ...debian.map((version) => `/usr/lib/postgresql/${version}/bin`),
    ...process.env.PATH.split(delimiter),
    "/usr/sbin",
  ];
  return folders.map((folder) => join(folder, name)).find(existsSync);
}

/** It is below the ports that the system hands out, so no `listen(0)` or outgoing connection takes it meanwhile. */
export async function freePort() {
  const port = randomInt(20_000, 32_000);
  const server = createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
  } catch (error) {
    if (error.code === "EADDRINUSE") return freePort();
    throw error;
  }
  await once(server.close(), "close");
  return port;
}

export async function waitForPort(port, timeoutMs = 60_000) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(50)) {
    const socket = connect(port, "127.0.0.1");
    const open = await once(socket, "connect").then(
      () => true,
      () => false,
    );
    socket.destroy();
    if (open) return;
  }
  throw new Error(`Nothing listens on port ${port}.`);
}

/** Neither server runs as root. */
function workplace(parent = tmpdir()) {
  const cwd = mkdtempSync(join(parent, "inbox-pg-"));
  if (process.getuid?.() !== 0) return { cwd };
  const [uid, gid] = ["-u", "-g"].map((flag) => Number(execFileSync("id", [flag, "nobody"])));
  chownSync(cwd, uid, gid);
  return { cwd, uid, gid };
}

const runIn = (place, program, ...args) => promisify(execFile)(findProgram(program), args, place);

const initdb = (place) =>
  runIn(place, "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync");

/** A data folder for `startPostgres` to copy, which is quicker than creating one. */
export async function createTemplate(parent) {
  const place = workplace(parent);
  await initdb(place);
  return join(place.cwd, "data");
}

/** The server's folder is made in `parent`. `env` is added to its environment. */
export async function startPostgres(settings = {}, { template, parent, env } = {}) {
  const place = workplace(parent);
  const port = await freePort();
  const flags = Object.entries({
    port,
    listen_addresses: "127.0.0.1",
    unix_socket_directories: "''",
    max_connections: 200,
    ...settings,
  });
  const control = (...args) => runIn({ ...place, env: { ...process.env, ...env } }, "pg_ctl", "-D", "data", ...args);
  const start = () =>
    control("start", "-w", "-l", "log", "-o", flags.map(([name, value]) => `-c ${name}=${value}`).join(" "));
  const crash = () => control("stop", "-w", "-m", "immediate");

  await (template ? runIn(place, "cp", "-Rp", template, "data") : initdb(place));
  await start();
  return {
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    port,
    start,
    crash,
    async remove() {
      await crash().catch(() => {});
      rmSync(place.cwd, { recursive: true, force: true });
    },
  };
}

/** In transaction mode, as most hosted databases run it. */
export async function startPgBouncer(databaseUrl, poolSize) {
  const place = workplace();
  const port = await freePort();
  const { hostname, port: databasePort, username, password, pathname } = new URL(databaseUrl);
  const target = `host=${hostname} port=${databasePort || 5432} user=${username}${password ? ` password=${password}` : ""}`;
  writeFileSync(
    join(place.cwd, "pgbouncer.ini"),
    `[databases]\n* = ${target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = ${port}\nunix_socket_dir =\nauth_type = any\n` +
      `pool_mode = transaction\ndefault_pool_size = ${poolSize}\nmax_client_conn = 500\nserver_login_retry = 1\n`,
  );
  let child;
  const start = () => {
    child = spawn(findProgram("pgbouncer"), ["pgbouncer.ini"], { ...place, stdio: "ignore" });
    return waitForPort(port);
  };
  await start();
  return {
    url: `postgres://${username}@127.0.0.1:${port}${pathname}`,
    port,
    start,
    crash: () => (child.kill("SIGKILL"), once(child, "exit")),
    remove() {
      child.kill("SIGKILL");
      rmSync(place.cwd, { recursive: true, force: true });
    },
  };
}
