import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, unlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { JsonObject } from "./json.js";

/** Keeps JSON on disk instead of in memory. The file has no name, so nothing is left however the process ends. */
export class Spool {
  readonly #file: number;
  #size = 0;

  constructor() {
    const path = join(tmpdir(), `stripe-inbox-${randomUUID()}`);
    this.#file = openSync(path, "wx+", 0o600);
    unlinkSync(path);
  }

  /** Returns the function that reads it back. */
  keep(json: string): () => JsonObject {
    const [start, length] = [this.#size, Buffer.byteLength(json)];
    writeFileSync(this.#file, json);
    this.#size += length;
    return () => {
      const bytes = Buffer.alloc(length);
      readSync(this.#file, bytes, 0, length, start);
      return JSON.parse(bytes.toString());
    };
  }

  close(): void {
    closeSync(this.#file);
  }
}
