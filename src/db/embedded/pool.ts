import { Socket } from "node:net";
import pg from "pg";
import { answers } from "./ownership.js";

/** An open embedded database, in this process or another. */
export interface Session {
  path(): string;
  close(): Promise<void>;
}

const BRAND = Symbol.for("stripe-inbox.embedded");

/** An ordinary `pg.Pool` whose connections lead to the embedded database, which it opens on first use. */
export class EmbeddedPool extends pg.Pool {
  readonly [BRAND] = true;
  readonly #openSession: () => Promise<Session>;
  #session: Promise<Session> | undefined;

  /** Not `instanceof`: a bundler may load this module twice. */
  static is(pool: pg.Pool): pool is EmbeddedPool {
    return BRAND in pool;
  }

  constructor(openSession: () => Promise<Session>, max: number) {
    super({ max, user: "postgres", ssl: false, allowExitOnIdle: true, stream: () => this.#newSocket() });
    this.#openSession = openSession;
  }

  open(): Promise<Session> {
    return (this.#session ??= this.#openSession().catch((error: unknown) => {
      this.#session = undefined;
      throw error;
    }));
  }

  async close(): Promise<void> {
    const session = this.#session;
    this.#session = undefined;
    await (await session?.catch(() => {}))?.close();
  }

  /** A socket that ignores the host and port that `pg` gives it. */
  #newSocket(): Socket {
    const socket = new Socket();
    const dial = socket.connect.bind(socket);
    socket.connect = () => {
      this.#locate().then(
        (path) => dial(path),
        (error: Error) => socket.destroy(error),
      );
      return socket;
    };
    return socket;
  }

  /** When the owner has gone, the database is opened again, and this process may become its owner. */
  async #locate(): Promise<string> {
    const opening = this.open();
    const path = (await opening).path();
    if (await answers(path)) return path;
    if (this.#session === opening) this.#session = undefined;
    return (await this.open()).path();
  }
}
