import pg from "pg";
import { codeOf, InboxError } from "../util/errors.js";
import { describeError } from "../util/text.js";
import { CHANNEL_BINDINGS, type ChannelBinding } from "./channel-binding.js";

/** A database URL that the application shares with psql, Prisma and others. */
export interface DatabaseUrl {
  /** In the form in which `pg` does what they do. */
  connectionString: string;
  /** From Prisma's `schema`: where the application's tables are. */
  searchPath: string | undefined;
  /** From Prisma's `connection_limit`. */
  connectionLimit: number | undefined;
  /** From `channel_binding`, or else from PGCHANNELBINDING. */
  channelBinding: ChannelBinding;
}

export function isPostgresUrl(text: string): boolean {
  return /^postgres(ql)?:\/\//.test(text);
}

export function readDatabaseUrl(url: string): DatabaseUrl {
  // Not `new URL`, which refuses some that `pg` takes.
  const [address = "", query = ""] = url.split(/\?(.*)/s);
  const params = new URLSearchParams(query);
  const [schema, limit] = [params.get("schema"), params.get("connection_limit")];
  if (limit !== null && !/^\d+$/.test(limit))
    throw new InboxError("invalid_option", "createInbox(): connection_limit in the database URL is not a number.");

  const channelBinding = readChannelBinding(params);
  const changes = Object.entries(tlsChanges(params, channelBinding));
  const pairs = [
    ...query.split("&").filter((pair) => pair && !changes.some(([name]) => pair.startsWith(`${name}=`))),
    ...changes.flatMap(([name, value]) => (value ? `${name}=${value}` : [])),
  ];
  return {
    connectionString: pairs.length > 0 ? `${address}?${pairs.join("&")}` : address,
    searchPath: schema && schema !== "public" ? `${pg.escapeIdentifier(schema)}, public` : undefined,
    connectionLimit: Number(limit) || undefined,
    channelBinding,
  };
}

function readChannelBinding(params: URLSearchParams): ChannelBinding {
  const given = params.get("channel_binding") ?? (process.env.PGCHANNELBINDING || "disable");
  const known = CHANNEL_BINDINGS.find((value) => value === given);
  if (known) return known;
  const where = params.has("channel_binding") ? "channel_binding in the database URL" : "PGCHANNELBINDING";
  throw new InboxError("invalid_option", `createInbox(): ${where} must be require, prefer or disable.`);
}

/** By itself, `pg` reads every `sslmode` as `verify-full`, and `system` as the name of a file. */
function tlsChanges(params: URLSearchParams, channelBinding: ChannelBinding): Record<string, string | null> {
  const [mode, root] = [params.get("sslmode"), params.get("sslrootcert")];
  if (root === "system") return { sslmode: "verify-full", sslrootcert: null };
  // Channel binding needs TLS, which psql tries by default and `pg` does not.
  const namesTls = mode ?? root ?? params.get("ssl") ?? process.env.PGSSLMODE;
  if (channelBinding === "require" && !namesTls) return { sslmode: "require", uselibpqcompat: "true" };
  if (!mode || mode === "disable") return {};
  if (params.get("sslaccept") === "strict" || (mode === "verify-ca" && !root)) return { sslmode: "verify-full" };
  return ["prefer", "require", "verify-ca"].includes(mode) && !params.has("uselibpqcompat")
    ? { uselibpqcompat: "true" }
    : {};
}

const TLS_FIXES: [RegExp, string][] = [
  [
    /ALTNAME/,
    "The database's certificate is for another host name. Use that name, or sslmode=verify-ca with sslrootcert.",
  ],
  [
    /SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)/,
    "The database's certificate is not from a known authority. " +
      "Name your provider's in the URL with sslrootcert=<file>, or use sslmode=require, which does not check it.",
  ],
  [
    /ENOENT.* open /,
    "A certificate file in the database URL does not exist. Its path starts from the working directory.",
  ],
  [/channel binding check failed/, "Something between here and the database ends TLS. Connect to the database itself."],
  [
    /does not support SSL/,
    "The database does not offer TLS. If its network is private, put sslmode=disable in the URL.",
  ],
  [/no encryption|SSL off|SSL.* (is )?required/, "The database wants TLS. Put sslmode=require in the URL."],
];

/** The same error, or one that says how to change the URL. */
export function explainTlsError(cause: unknown): unknown {
  const [, fix] = TLS_FIXES.find(([pattern]) => pattern.test(`${codeOf(cause)} ${describeError(cause)}`)) ?? [];
  return fix ? new InboxError("database_tls", `${fix} The error was`, { cause }) : cause;
}
