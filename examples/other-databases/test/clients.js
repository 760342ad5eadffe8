// Each example's client. It calls `afterWrite` when a write has been committed, before the step hears of it.
import { createClient } from "@supabase/supabase-js";
import Database from "better-sqlite3";
import mysql from "mysql2/promise";

export const clients = {
  mysql(address, afterWrite) {
    const pool = mysql.createPool(address);
    return {
      async execute(sql, values) {
        const result = await pool.execute(sql, values);
        afterWrite(values);
        return result;
      },
    };
  },

  sqlite(address, afterWrite) {
    const db = new Database(address);
    return {
      prepare: (sql) => ({
        run(values) {
          const result = db.prepare(sql).run(values);
          afterWrite(values);
          return result;
        },
      }),
    };
  },

  supabase(address, afterWrite) {
    async function send(url, request) {
      const response = await fetch(url, request);
      if (response.ok) afterWrite(request.body);
      return response;
    }
    // Node 20 has no WebSocket, and nothing here needs one.
    return createClient(address, "sb_secret_test", { global: { fetch: send }, realtime: { transport: class {} } });
  },
};

/** The kills are meant, so nothing is logged. A run that goes wrong fails the test with its error. */
export const logger = { debug() {}, info() {}, warn() {}, error() {} };
