// Checks the rules of the source's layout that the linter does not know. It prints file:line for each fault.
import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import { parseAst } from "rolldown/parseAst";

/** The top level of src/, from low to high. Each imports only from those before it, so there is no circle. */
const ORDER = `util events stripe db monitor queue routing app receive steps copy payments subscribers deploys walks
  execute health schema operate lifecycle dashboard inbox adapters orms relays index testing cli`.split(/\s+/);

/** These build a script, or name a role, a setting or a database, which no parameter can do. */
const BUILDS_SQL = [
  "schema/migrate.sql.ts",
  "schema/privileges.sql.ts",
  "schema/script.sql.ts",
  "steps/transactions.sql.ts",
  "operate/test-database.sql.ts",
];

/** A released migration never changes. */
const RELEASED = /^schema\/migrations\/00[12]-/;
const WIDTH = 120;

const SQL_START = /^[\s(]*(select|insert|update|delete|with|create|alter|drop|grant|set|where|and|or|case|exists)\s/;
const SENDS_SQL = ["query", "queryAside", "one", "execute", "inline", "commitEach"];

const rank = (path) => ORDER.indexOf(path.split(/[/.]/)[0]);
const textOf = (node) => node.quasis?.map(({ value }) => value.raw).join("") ?? node.value;

function* nodesOf(node, parent) {
  if (node === null || typeof node !== "object") return;
  if (node.type) yield [node, parent];
  for (const child of Object.values(node)) yield* nodesOf(child, node.type ? node : parent);
}

function faultOf(file, node, parent) {
  const text = node.type === "Literal" || node.type === "TemplateLiteral" ? textOf(node) : undefined;
  if (typeof text !== "string") return undefined;
  if (parent.source === node) {
    const target = posix.join(posix.dirname(file), text);
    return text.startsWith(".") && rank(target) > rank(file) && `imports ${target}, from a higher folder`;
  }
  // The name of a span's attribute is a single word, and an example in a command's help is no statement of ours.
  const namesSchema = /\bstripe_inbox\./.test(text) && /\s/.test(text) && !text.includes("stripe-inbox sql");
  if (!file.endsWith(".sql.ts")) return namesSchema && "has SQL outside a *.sql.ts file";
  const { callee, arguments: given } = parent;
  const isSent = SENDS_SQL.includes((callee?.property ?? callee)?.name) && given[0] === node;
  const isJoined = node.expressions?.length > 0 || parent.operator === "+";
  const isSql = namesSchema || isSent || SQL_START.test(text);
  return isSql && isJoined && !BUILDS_SQL.includes(file) && "joins a statement from fragments";
}

function report(file, line, fault) {
  console.error(`src/${file}:${line}: ${fault}`);
  process.exitCode = 1;
}

const files = readdirSync("src", { recursive: true }).map((path) => path.replaceAll("\\", "/"));
for (const file of files.filter((path) => path.endsWith(".ts") && !RELEASED.test(path))) {
  const source = readFileSync(`src/${file}`, "utf8");
  if (rank(file) < 0) report(file, 1, "has no place in ORDER, in scripts/check-layout.js");
  for (const [index, line] of source.split(/\r?\n/).entries())
    if (line.length > WIDTH) report(file, index + 1, `is over ${WIDTH} columns`);
  for (const [node, parent] of nodesOf(parseAst(source, { lang: "ts" }))) {
    const fault = faultOf(file, node, parent);
    if (fault) report(file, source.slice(0, node.start).split("\n").length, fault);
  }
}
