import pg from "pg";
import { codeOf, InboxError } from "../util/errors.js";
import { describeError } from "../util/text.js";

/** A database URL that the application shares with psql, Prisma and others. */
export interface DatabaseUrl {
  /** In the form in which `pg` does what they do. */
  connectionString: string;
  /** From Prisma's `schema`: where the application's tables are. */
  searchPath: string | undefined;
  /** From Prisma's `connection_limit`. */
  connectionLimit: number | undefined;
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

  const changes = Object.entries(tlsChanges(params));
  const pairs = [
    ...query.split("&").filter((pair) => pair && !changes.some(([name]) => pair.startsWith(`${name}=`))),
    ...changes.flatMap(([name, value]) => (value ? `${name}=${value}` : [])),
  ];
  return {
    connectionString: pairs.length > 0 ? `${address}?${pairs.join("&")}` : address,
    searchPath: schema && schema !== "public" ? `${pg.escapeIdentifier(schema)}, public` : undefined,
    connectionLimit: Number(limit) || undefined,
  };
}

/** By itself, `pg` reads every `sslmode` as `verify-full`, and `system` as the name of a file. */
function tlsChanges(params: URLSearchParams): Record<string, string | null> {
  const [mode, root] = [params.get("sslmode"), params.get("sslrootcert")];
  if (root === "system") return { sslmode: "verify-full", sslrootcert: null };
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
