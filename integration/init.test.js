import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, inject, test } from "vitest";
import { listen, newDatabase, withStripe } from "./support/helpers.js";
import { env, newProject } from "./support/project.js";

/** With the starter's tables, and a fake Stripe that `env` leads to. */
async function initialised(project) {
  const told = await project.command("init");
  await project.command(...told.match(/(?<=npx stripe-inbox )sql .*/)[0].split(" "));
  const { stripe, env: keys } = await withStripe();
  const STRIPE_API_BASE = `http://127.0.0.1:${stripe.options.stripeConfig.port}`;
  return { ...project, told, stripe, env: { ...env, ...keys, STRIPE_API_BASE } };
}

const linesToAdd = ({ told }) => /Add this.*\n([^]*)3\. /.exec(told)[1];

async function expectFirstPayment({ command, told, stripe }, server) {
  const urlIn = (pattern) => server.origin + new URL(pattern.exec(told)[1]).pathname;
  stripe.endpoint = urlIn(/--forward-to (\S+)/);
  await stripe.play("checkout-card");
  await expect.poll(server.output).toContain("purchases done");
  expect(await command("sql", "select user_id, total from stripe_purchases")).toMatch(/user_1 +4200/);
  const events = `${urlIn(/Find the payment at (\S+)/)}/events`;
  expect((await fetch(events)).status).toBe(401);
  expect(await (await fetch(events, { headers: { authorization: `Basic ${btoa(":init")}` } })).text()).toContain(
    "jenny.rosen@example.com",
  );
}

const PORT = "port: Number(process.env.PORT)";

test.each([
  [
    "express",
    "module",
    'import express from "express"; const app = express();',
    "app.use(express.json()).listen(process.env.PORT);",
  ],
  ["express", "commonjs", 'const app = require("express")();', "app.listen(process.env.PORT);"],
  [
    "fastify",
    "module",
    'import fastify from "fastify"; const app = fastify({ pluginTimeout: 0 });',
    `await app.listen({ ${PORT}, host: "127.0.0.1" });`,
  ],
  [
    "hono",
    "module",
    'import { serve } from "@hono/node-server"; import { Hono } from "hono"; const app = new Hono();',
    `serve({ fetch: app.fetch, ${PORT} });`,
  ],
])("doing what init says in a project of %s (%s) handles a first payment", async (framework, type, before, after) => {
  const project = await initialised(newProject({ "package.json": { type, dependencies: { [framework]: "*" } } }));
  writeFileSync(join(project.cwd, "app.js"), [before, linesToAdd(project), after].join("\n"));
  await expectFirstPayment(project, await listen("node", () => ["app.js"], project));
});

test("in Next.js, what init writes passes the build's type check and handles a first payment", async () => {
  const example = resolve("../examples/nextjs");
  const tsconfig = JSON.parse(readFileSync(join(example, "tsconfig.json"), "utf8"));
  const project = await initialised(
    newProject({ "package.json": { dependencies: { next: "*" } }, "tsconfig.json": tsconfig }, example),
  );
  const config = { serverExternalPackages: ["stripe-inbox"], turbopack: { root: example } };
  writeFileSync(join(project.cwd, "next.config.mjs"), `export default ${JSON.stringify(config)};`);
  const next = join(example, "node_modules/.bin/next");
  await project.run(next, "build");
  await expectFirstPayment(
    project,
    await listen(next, (port) => ["start", "--port", port, "--hostname", "127.0.0.1"], project),
  );
});

test("a NestJS project under pnpm, with CommonJS and stripe 17, builds and starts as before", async () => {
  const nest = Object.fromEntries(["common", "core", "platform-express"].map((name) => [`@nestjs/${name}`, "11.1.6"]));
  const others = {
    "reflect-metadata": "0.2.2",
    rxjs: "7.8.2",
    typescript: "5.9.3",
    "@types/node": "^20",
    stripe: "17.0.0",
  };
  const compilerOptions = {
    module: "commonjs",
    target: "es2021",
    outDir: "dist",
    strict: true,
    experimentalDecorators: true,
    allowSyntheticDefaultImports: true,
    skipLibCheck: true,
  };
  const files = {
    "package.json": { dependencies: { ...nest, ...others, "stripe-inbox": inject("packed") } },
    "tsconfig.json": { compilerOptions },
    "src/main.ts": "",
  };
  const empty = newProject(files, inject("outside"));
  await empty.run(resolve("node_modules/.bin/pnpm"), "install", "--ignore-scripts");
  const project = await initialised(empty);

  const [imports, ...mounts] = linesToAdd(project).split("\n");
  const main = `import { Module } from "@nestjs/common"; import { NestFactory } from "@nestjs/core"; ${imports}
    @Module({}) class App {}
    void NestFactory.create(App).then((app) => { ${mounts.join("\n")} return app.listen(Number(process.env.PORT), "127.0.0.1"); });`;
  writeFileSync(join(project.cwd, "src/main.ts"), main);
  cpSync("fixtures/any-sdk.ts", join(project.cwd, "src/types.ts"));
  await project.run("node_modules/.bin/tsc");
  await expectFirstPayment(project, await listen("node", () => ["dist/main"], project));
});

test("a Next.js 14 project with src/ and stripe 18 installs it, builds and handles a first payment", async () => {
  const dependencies = {
    next: "14.2.33",
    react: "18.3.1",
    "react-dom": "18.3.1",
    stripe: "18.5.0",
    typescript: "5.9.3",
    "@types/node": "^20",
    "@types/react": "^18",
  };
  const { compilerOptions, include } = JSON.parse(readFileSync("../examples/nextjs/tsconfig.json", "utf8"));
  const files = {
    "package.json": { dependencies },
    "tsconfig.json": { compilerOptions, include },
    "src/types.ts": readFileSync("fixtures/any-sdk.ts", "utf8"),
  };
  const empty = newProject(files, inject("outside"));
  await empty.run("npm", "install", "--no-audit", "--prefer-offline", inject("packed"));
  const project = await initialised(empty);

  writeFileSync(
    join(project.cwd, "next.config.mjs"),
    `export default { ${/Add (.*) to your next.config/.exec(project.told)[1]} };`,
  );
  await project.run("node_modules/.bin/next", "build");
  const start = (port) => ["start", "--port", port, "--hostname", "127.0.0.1"];
  await expectFirstPayment(project, await listen("node_modules/.bin/next", start, project));
});

const URL_OF_DATABASE = "String(process.env.DATABASE_URL)";

test.each([
  [
    "@prisma/client",
    "viaPrisma(prisma)",
    `import { PrismaPg } from "@prisma/adapter-pg";
import { PrismaClient } from "../../../generated/prisma/index.js";
const shared: { prisma?: PrismaClient } = {};
const prisma = shared.prisma ?? new PrismaClient({ adapter: new PrismaPg({ connectionString: ${URL_OF_DATABASE} }) });
export default prisma;`,
  ],
  [
    "drizzle-orm",
    "viaDrizzle(db)",
    `import { drizzle } from "drizzle-orm/node-postgres";\nexport const db = drizzle(${URL_OF_DATABASE});`,
  ],
  [
    "kysely",
    "viaKysely(db)",
    `import { Kysely, PostgresDialect } from "kysely";
import pg from "pg";
const pool = new pg.Pool({ connectionString: ${URL_OF_DATABASE} });
export const db = new Kysely<{ users: { id: string } }>({ dialect: new PostgresDialect({ pool }) });`,
  ],
  [
    "postgres",
    "viaPostgres(sql)",
    `import postgres from "postgres";\nconst sql = postgres(${URL_OF_DATABASE});\nexport { sql };`,
  ],
])(
  "with %s, the starter writes through %s, type-checks and books a subscription's life",
  async (library, via, client) => {
    const database = await newDatabase();
    const plain = newProject({});
    await plain.command("init");
    await database.sql(readFileSync(join(plain.cwd, "stripe-inbox.sql"), "utf8"));

    const compilerOptions = {
      module: "nodenext",
      strict: true,
      noUnusedLocals: true,
      skipLibCheck: true,
      noEmit: true,
    };
    const { cwd, run, command } = newProject({
      "package.json": { type: "module", dependencies: { [library]: "*" } },
      "tsconfig.json": { compilerOptions },
      "src/lib/db.ts": client,
      ".env": `DATABASE_URL=${database.url}\nSTRIPE_INBOX_MODE=test`,
    });
    await command("init");
    expect(readFileSync(join(cwd, "src/stripe-inbox.config.ts"), "utf8")).toContain(via);
    await run(resolve("../node_modules/.bin/tsc"));
    await command("trigger");
    expect(
      await database.sql("select sum(total)::int as total, sum(returned)::int as returned from stripe_purchases"),
    ).toEqual([{ total: 4500, returned: 1350 }]);
    expect(await database.sql("table stripe_plans")).toEqual([{ user_id: "user_1", plan: null }]);
  },
);
