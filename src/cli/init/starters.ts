import { existsSync } from "node:fs";
import { posix } from "node:path";
import { DEFAULT_PORT, webhookPath } from "../server.js";
import type { UsersDatabase } from "./database.js";
import { configFor } from "./handlers.js";
import type { Project } from "./project.js";
import { tablesFor } from "./tables.js";

/** How the inbox is mounted in one framework. */
interface Mounted {
  /** By path. */
  files: Record<string, string>;
  /** What is left for the user to do, since no file of theirs is changed. */
  todo: string[];
  webhookUrl: string;
  dashboardUrl: string;
}

interface Starter extends Mounted {
  /** How the user creates the handlers' tables. */
  createTables: string[];
}

/** `existing` is the path of the config file, if there is one. It gets only routes. */
export function starterFor(project: Project, database: UsersDatabase, existing: string | undefined): Starter {
  const { folder, typed, isModule, uses } = project;
  const isNext = uses("next");
  const framework = isNext ? undefined : Object.entries(ROUTES).find(([name]) => uses(name))?.[1];
  const commonJs = framework !== undefined && !typed && !isModule;
  const extension = typed ? "ts" : isModule || commonJs ? "js" : "mjs";
  const config = existing ?? `${folder}stripe-inbox.config.${extension}`;
  // All that is written here is in one folder.
  const specifier = (file: string): string =>
    importPath(`${folder}here`, file).replace(/\.ts$/, isModule && !isNext ? ".js" : "");
  const inItsStyle = (code: string): string => (commonJs ? asCommonJs(code, config) : code);

  const tables = tablesFor(database, `${folder}stripe-inbox.tables.${extension}`);
  const files = {
    [config]: inItsStyle(configFor(database, specifier)),
    ...(!existing && { [tables.path]: inItsStyle(tables.text) }),
  };
  const mounted = isNext ? next(project, config) : framework ? routesFor(framework) : SERVE;
  return { ...mounted, files: { ...files, ...mounted.files }, createTables: tables.todo };

  function routesFor({ imports, body, mount }: typeof FASTIFY): Mounted {
    const routes = `${folder}stripe-inbox.routes.${extension}`;
    const names = body.match(/(?<=export const )\w+/g)?.join(", ");
    return {
      files: { [routes]: inItsStyle(`${imports}\nimport inbox from "${specifier(config)}";\n\n${body}`) },
      todo: [
        "Add this to your application, and start it with those settings (node --env-file=.env):",
        `  ${inItsStyle(`import { ${names} } from "${specifier(routes)}";`)}`,
        ...mount.map((line) => `  ${line}`),
      ],
      webhookUrl: "http://localhost:3000/webhooks/stripe",
      dashboardUrl: "http://localhost:3000/admin/stripe",
    };
  }
}

function importPath(from: string, to: string): string {
  return posix.relative(posix.dirname(from), to).replace(/^(?!\.\.)/, "./");
}

/** For the few forms that these starters use. A config file that was there before may be an ES module. */
function asCommonJs(code: string, config: string): string {
  return code
    .replace(/^import inbox from (".+");/m, `const inbox = require($1)${config.endsWith(".js") ? "" : ".default"};`)
    .replace(/^import (.+) from (".+");/gm, "const $1 = require($2);")
    .replace(/^export default /m, "module.exports = ")
    .replace(/^export const /gm, "exports.");
}

const SERVE: Mounted = {
  files: {},
  todo: ["Start it: npx stripe-inbox serve"],
  webhookUrl: `http://127.0.0.1:${DEFAULT_PORT}${webhookPath("test")}`,
  dashboardUrl: `http://127.0.0.1:${DEFAULT_PORT}/dashboard`,
};

const START = `// Waiting retries go on at once after a restart. If this fails, the first delivery tries again.
inbox.start().catch((error) => console.error(error.message));
`;

const FASTIFY = {
  imports: 'import { toFastifyPlugin } from "stripe-inbox/fastify";',
  body: `export const stripeWebhook = toFastifyPlugin(inbox);
export const stripeDashboard = toFastifyPlugin(inbox.dashboard());
`,
  mount: [
    'app.register(stripeWebhook, { prefix: "/webhooks/stripe" });',
    'app.register(stripeDashboard, { prefix: "/admin/stripe" });',
  ],
};

/** NestJS is first, because a project of its kind may have Express or Fastify too. */
const ROUTES = {
  "@nestjs/platform-fastify": FASTIFY,
  "@nestjs/platform-express": express("in main.ts, before app.listen()"),
  express: express("before express.json() or any other body parser"),
  fastify: FASTIFY,
  hono: {
    imports: 'import { Hono } from "hono";',
    body: `const dashboard = inbox.dashboard();

export const stripeRoutes = new Hono()
  .post("/webhooks/stripe", (context) => inbox.fetch(context.req.raw))
  .all("/admin/stripe/*", (context) => dashboard(context.req.raw));

${START}`,
    mount: ['app.route("/", stripeRoutes);'],
  },
};

/** It does not import Express, which a NestJS project has only indirectly. */
function express(where: string) {
  return {
    imports: 'import { toNodeHandler } from "stripe-inbox/node";',
    body: `export const stripeWebhook = toNodeHandler(inbox);
export const stripeDashboard = toNodeHandler(inbox.dashboard());

${START}`,
    mount: [`app.use("/webhooks/stripe", stripeWebhook); // ${where}`, 'app.use("/admin/stripe", stripeDashboard);'],
  };
}

const NEXT_CONFIG = 'serverExternalPackages: ["stripe-inbox"]';
const NEXT_14_CONFIG =
  'experimental: { serverComponentsExternalPackages: ["stripe-inbox"], instrumentationHook: true }';
const MAX_DURATION = "// In seconds. On Vercel, handlers run within this time.\nexport const maxDuration = 60;\n\n";

function next(project: Project, config: string): Mounted {
  const root = existsSync("app") || existsSync("pages") ? "" : project.folder;
  const file = (name: string, text: (config: string) => string): [string, string] => {
    const path = `${root}${name}.${project.typed ? "ts" : "js"}`;
    return [path, text(importPath(path, config).replace(/\.ts$/, ""))];
  };
  const route = (path: string, adapter: string, body: string) =>
    file(
      `app/${path}/route`,
      (from) =>
        `${adapter && `import { ${adapter} } from "stripe-inbox/next";\n`}import inbox from "${from}";\n\n${body}\n`,
    );

  const files = [
    route("api/stripe", "toNextHandler", `${MAX_DURATION}export const POST = toNextHandler(inbox);`),
    route(
      "api/stripe/cron",
      "toCronHandler",
      `${MAX_DURATION}// On a serverless platform, set CRON_SECRET and schedule this.\n` +
        "export const GET = toCronHandler(inbox);",
    ),
    route(
      "admin/stripe/[[...path]]",
      "",
      "const dashboard = inbox.dashboard();\nexport { dashboard as GET, dashboard as POST };",
    ),
    file(
      "instrumentation",
      (from) => `export async function register() {
  if (process.env.NEXT_RUNTIME === "nodejs") {
    const { default: inbox } = await import("${from}");
${START.replace(/^(?=.)/gm, "    ")}  }
}
`,
    ),
  ];
  return {
    files: Object.fromEntries(files),
    todo: [
      `Add ${Number(project.versionOf("next")) < 15 ? NEXT_14_CONFIG : NEXT_CONFIG} to your next.config, ` +
        "and start the application.",
      "In `next dev`, an edit reaches waiting retries with the next delivery, or with Retry in the dashboard.",
    ],
    webhookUrl: "http://localhost:3000/api/stripe",
    dashboardUrl: "http://localhost:3000/admin/stripe",
  };
}
