import pg from "pg";
import { InboxError } from "../util/errors.js";
import { at } from "../util/json.js";

export const CHANNEL_BINDINGS = ["require", "prefer", "disable"] as const;
export type ChannelBinding = (typeof CHANNEL_BINDINGS)[number];

const ASKS_FOR_PASSWORD = ["authenticationCleartextPassword", "authenticationMD5Password", "authenticationSASL"];

/**
 * Channel binding proves that the other end of the TLS connection knows the password, whatever its certificate is.
 * By itself, `pg` can only prefer it: it still signs in to a server that asks in another way, or does not ask at all.
 */
export class ChannelBindingClient extends pg.Client {
  /** `pg` reads it when the server has listed its mechanisms. */
  declare enableChannelBinding: boolean;
  #bound = false;

  constructor(config: pg.ClientConfig & { channelBinding?: ChannelBinding } = {}) {
    super(config);
    const required = config.channelBinding === "require";
    // `message` is emitted before the event that `pg` acts on.
    const watch = (message: unknown): void => this.#beforeMessage(message, required);
    const stop = (): void => this.#stopSigningIn();
    this.connection.on("message", watch).on("error", stop);
    this.once("connect", () => this.connection.off("message", watch).off("error", stop));
  }

  #beforeMessage(message: unknown, required: boolean): void {
    const name = String(at(message, "name"));
    // Neither a plain socket nor a Cloudflare one has a certificate to bind to.
    this.enableChannelBinding = typeof at(this.connection.stream, "getPeerCertificate") === "function";
    if (!required) return;

    const offered = [at(message, "mechanisms")].flat().includes("SCRAM-SHA-256-PLUS");
    // If the server's proof in this message is wrong, `pg` emits an error.
    if (name === "authenticationSASLFinal") this.#bound = true;
    else if (ASKS_FOR_PASSWORD.includes(name) && !(offered && this.enableChannelBinding)) this.#refuse();
    else if (name === "readyForQuery" && !this.#bound) this.#refuse();
  }

  #refuse(): void {
    const why = this.enableChannelBinding
      ? "the database does not sign in with SCRAM-SHA-256-PLUS. Give the role a scram-sha-256 password"
      : "the connection has no TLS, or this runtime does not show its certificate. Use sslmode=require";
    const message = `channel_binding is require, but ${why}, or put channel_binding=prefer in the database URL.`;
    this.connection.emit("error", new InboxError("database_tls", message));
  }

  /** After an error, `pg` would still send the password, and act on the messages that have already arrived. */
  #stopSigningIn(): void {
    for (const name of [...ASKS_FOR_PASSWORD, "readyForQuery"]) this.connection.removeAllListeners(name);
    this.connection.stream.destroy();
  }
}
