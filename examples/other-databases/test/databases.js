// Each example's database, empty, on loopback. What ends it is added to `ends`.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { userInfo } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import Database from "better-sqlite3";
import mysql from "mysql2/promise";
import { findProgram, freePort, waitForPort } from "../../../scripts/postgres.js";

export const databases = {
  async mysql({ folder, ends }) {
    const port = await freePort();
    const flags = ["--no-defaults", `--datadir=${join(folder, "mariadb")}`, `--user=${userInfo().username}`];
    execFileSync(findProgram("mariadb-install-db"), [...flags, "--auth-root-authentication-method=normal"], {
      stdio: "pipe",
    });
    const listening = [`--port=${port}`, "--bind-address=127.0.0.1", `--socket=${join(folder, "mariadb.sock")}`];
    const server = spawn(findProgram("mariadbd"), [...flags, ...listening], { stdio: "ignore" });
    const exited = once(server, "exit");
    ends.push(() => (server.kill("SIGKILL"), exited));
    await waitForPort(port);

    const address = `mysql://root@127.0.0.1:${port}/test`;
    const pool = mysql.createPool(address);
    ends.push(() => pool.end());
    return { address, query: async (sql) => (await pool.query(sql))[0] };
  },

  async sqlite({ folder, ends }) {
    const address = join(folder, "app.db");
    const db = new Database(address);
    ends.push(() => db.close());
    return { address, query: (sql) => (sql.startsWith("select") ? db.prepare(sql).all() : db.exec(sql)) };
  },

  /** A stand-in for PostgREST over PostgreSQL. It knows an insert, an upsert, and an update by id. */
  async supabase({ pool, ends }) {
    let requests = 0;
    async function perform(request) {
      const { pathname, searchParams } = new URL(request.url, "http://127.0.0.1");
      const [table, row] = [pathname.replace("/rest/v1/", ""), await json(request)];
      if (++requests === 1) throw new Error("The first request fails, which supabase-js does not throw.");

      const columns = Object.keys(row).join();
      const values = `select ${columns} from json_populate_record(null::${table}, $1)`;
      if (request.method === "PATCH") {
        const id = searchParams.get("id").replace(/^eq\./, "");
        return pool.query(`update ${table} set (${columns}) = (${values}) where id = $2`, [row, id]);
      }
      const ignores = request.headers.prefer?.includes("resolution=ignore-duplicates");
      const conflict = ignores ? `on conflict (${searchParams.get("on_conflict")}) do nothing` : "";
      return pool.query(`insert into ${table} (${columns}) ${values} ${conflict}`, [row]);
    }
    const server = createServer((request, response) =>
      perform(request).then(
        () => response.writeHead(request.method === "POST" ? 201 : 204).end(),
        ({ code, message }) => response.writeHead(code === "23505" ? 409 : 500).end(JSON.stringify({ code, message })),
      ),
    );
    await once(server.listen(0, "127.0.0.1"), "listening");
    ends.push(() => server.close().closeAllConnections());
    return { address: `http://127.0.0.1:${server.address().port}`, query: async (sql) => (await pool.query(sql)).rows };
  },
};
