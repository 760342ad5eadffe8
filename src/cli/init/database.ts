import { existsSync, readFileSync } from "node:fs";
import { readDatabase } from "../../app/settings.js";
import { isPostgresUrl } from "../../db/url.js";
import { unwrap } from "../../util/secrets.js";
import { sourceFiles, type Project } from "./project.js";

/** The libraries that a starter can write through, each with what makes its client. An ORM comes before its driver. */
const MAKERS = {
  "@prisma/client": /(?:new )?\w*[pP]rismaClient\w*\(/,
  "drizzle-orm": /drizzle[(<]/,
  kysely: /new Kysely[(<]/,
  postgres: /postgres[(<]/,
  mysql2: /(?:\w+\.)?createPool\(/,
  "better-sqlite3": /new Database\(/,
};
export type Library = keyof typeof MAKERS;

/** What the client's file must import. Other drivers have no interactive transactions, or no promises. */
const DRIVERS: Partial<Record<Library, RegExp>> = {
  "drizzle-orm": /drizzle-orm\/(node-postgres|postgres-js)/,
  mysql2: /mysql2\/promise/,
};

const ON_POSTGRES: Library[] = ["@prisma/client", "drizzle-orm", "kysely", "postgres"];
const ELSEWHERE: Library[] = ["mysql2", "better-sqlite3"];
const POSTGRES_DRIVERS = ["pg", "postgres", "@prisma/adapter-pg", "@neondatabase/serverless", "@supabase/supabase-js"];
const OTHER_DRIVERS = [
  ...ELSEWHERE,
  "mysql",
  "sqlite3",
  "@libsql/client",
  "@planetscale/database",
  "mongodb",
  "mongoose",
];

/** The application's own client, as one of its files exports it. */
export interface Client {
  library: Library;
  file: string;
  name: string;
  isDefault: boolean;
}

export interface UsersDatabase {
  /** Without one, handlers write through the inbox's own connection. */
  client: Client | undefined;
  /** The library that owns the tables. An ORM's migrations would drop tables that it does not know. */
  owner: Library | undefined;
  /** The application is not on PostgreSQL, so `DATABASE_URL` is not for the inbox. */
  isElsewhere: boolean;
  /** The inbox will use its embedded database, and no ORM expects another. */
  isEmbedded: boolean;
  /** What the user should know of these choices. */
  notes: string[];
}

export function findDatabase({ uses }: Project): UsersDatabase {
  const url = unwrap(process.env.DATABASE_URL);
  const provider = existsSync("prisma/schema.prisma")
    ? /datasource[^}]*provider\s*=\s*"(\w+)"/.exec(readFileSync("prisma/schema.prisma", "utf8"))?.[1]
    : undefined;
  const isElsewhere = url
    ? !isPostgresUrl(url)
    : provider
      ? !provider.startsWith("postgres")
      : OTHER_DRIVERS.some(uses) && !POSTGRES_DRIVERS.some(uses);

  const library = (isElsewhere ? ELSEWHERE : ON_POSTGRES).find(uses);
  const client = library && findClient(library);
  const owner = isElsewhere ? client?.library : library;
  const hasUrl = isElsewhere ? unwrap(process.env.STRIPE_INBOX_DATABASE_URL) : readDatabase(undefined, process.env);
  const notes = [
    client && `They write through \`${client.name}\` of ${client.file}.`,
    isElsewhere &&
      "The inbox itself needs PostgreSQL. Before you go live, set STRIPE_INBOX_DATABASE_URL to a small one.",
    isElsewhere && !client && "Their tables are in that database too, and NOT in yours. Read them through inbox.pool.",
    !isElsewhere &&
      library &&
      !client &&
      `They write plain SQL, since no client of ${library} was found that they can use.`,
    !isElsewhere &&
      uses("@supabase/supabase-js") &&
      "Turn on row level security for their tables, or Supabase's API shows them.",
  ];
  const isEmbedded = !hasUrl && (isElsewhere || !library);
  return { client, owner, isElsewhere, isEmbedded, notes: notes.flatMap((note) => note || []) };
}

/** Of several, none is taken: one may be a replica's. */
function findClient(library: Library): Client | undefined {
  const declaration = new RegExp(
    String.raw`^(export )?const (\w+)(?::[^=;]+)? =\s*(?:[\w.]+\s*(?:\?\?|\|\|)\s*)?${MAKERS[library].source}`,
    "gm",
  );
  const found = sourceFiles().flatMap((file) => {
    const code = readFileSync(file, "utf8");
    if (DRIVERS[library]?.test(code) === false) return [];
    return [...code.matchAll(declaration)].flatMap(([, exported, name = ""]) => {
      const isNamed =
        exported ?? new RegExp(String.raw`^(export|module.exports =) \{[^}]*\b${name}\s*[,}]`, "m").test(code);
      const isDefault = new RegExp(String.raw`^(export default|module.exports =) ${name};?\s*$`, "m").test(code);
      return isNamed || isDefault ? [{ library, file, name, isDefault: !isNamed }] : [];
    });
  });
  return found.length === 1 ? found[0] : undefined;
}
