import { existsSync } from "node:fs";
import { DEFAULT_PORT, webhookPath } from "../server.js";
import type { Project } from "./project.js";

/** How the inbox is mounted in one framework. */
interface Starter {
  /** By path. */
  files: Record<string, string>;
  /** What is left for the user to do, since no file of theirs is changed. */
  todo: string[];
  webhookUrl: string;
  dashboardUrl: string;
}

export const CONFIG = `import { createInbox, on } from "stripe-inbox";

export default createInbox({
  handlers: {
    // A key is the handler's stored name. Throwing retries, and a step that has finished is not repeated.
    payments: on("invoice.paid", async ({ event, step, log }) => {
      const invoice = event.data.object;
      await step("thank", () => log.info(\`Thank you for paying \${invoice.id}.\`));
    }),
  },
});
`;

/** `config` is the path of the config file. */
export function starterFor(project: Project, config: string): Starter {
  if (project.uses("next")) return next(project, config);
  const framework = Object.entries(ROUTES).find(([name]) => project.uses(name))?.[1];
  if (!framework) {
    const origin = `http://127.0.0.1:${DEFAULT_PORT}`;
    return {
      files: {},
      todo: ["Start it: npx stripe-inbox serve"],
      webhookUrl: origin + webhookPath("test"),
      dashboardUrl: `${origin}/dashboard`,
    };
  }

  const routes = `stripe-inbox.routes.${project.extension}`;
  const specifier = (file: string): string => `./${file.replace(/\.ts$/, ".js")}`;
  const { imports, body, mount } = framework;
  const names = body.match(/(?<=export const )\w+/g)?.join(", ");
  return {
    files: { [routes]: `${imports}\nimport inbox from "${specifier(config)}";\n\n${body}` },
    todo: [
      "Add this to your application, and start it with those settings (node --env-file=.env):",
      project.commonJs
        ? `  const { ${names} } = require("${specifier(routes)}");`
        : `  import { ${names} } from "${specifier(routes)}";`,
      ...mount.map((line) => `  ${line}`),
    ],
    webhookUrl: "http://localhost:3000/webhooks/stripe",
    dashboardUrl: "http://localhost:3000/admin/stripe",
  };
}

const START = `// Waiting retries go on at once after a restart. If this fails, the first delivery tries again.
inbox.start().catch((error) => console.error(error.message));
`;

/** NestJS is first, because a project of its kind has Express or Fastify too. */
const ROUTES = {
  "@nestjs/platform-express": express("app.use(stripeRoutes); // in main.ts, before app.listen()"),
  express: express("app.use(stripeRoutes); // before express.json() or any other body parser"),
  fastify: {
    imports: 'import { toFastifyPlugin } from "stripe-inbox/fastify";',
    body: `export const stripeRoutes = toFastifyPlugin(inbox);
export const stripeDashboard = toFastifyPlugin(inbox.dashboard());
`,
    mount: [
      'app.register(stripeRoutes, { prefix: "/webhooks/stripe" });',
      'app.register(stripeDashboard, { prefix: "/admin/stripe" });',
    ],
  },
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

function express(mount: string) {
  return {
    imports: 'import express from "express";\nimport { toNodeHandler } from "stripe-inbox/node";',
    body: `export const stripeRoutes = express
  .Router()
  .post("/webhooks/stripe", toNodeHandler(inbox))
  .use("/admin/stripe", toNodeHandler(inbox.dashboard()));

${START}`,
    mount: [mount],
  };
}

function next(project: Project, config: string): Starter {
  const root = !existsSync("app") && !existsSync("pages") && existsSync("src") ? "src/" : "";
  const extension = project.extension === "ts" ? "ts" : "js";
  const file = (path: string, text: (config: string) => string): [string, string] => {
    const up = "../".repeat(`${root}${path}`.split("/").length - 1) || "./";
    return [`${root}${path}.${extension}`, text(up + config.replace(/\.ts$/, ""))];
  };
  const route = (path: string, adapter: string, body: string) =>
    file(
      `app/${path}/route`,
      (from) =>
        `${adapter && `import { ${adapter} } from "stripe-inbox/next";\n`}import inbox from "${from}";\n\n${body}\n`,
    );

  const files = [
    route("api/stripe", "toNextHandler", "export const POST = toNextHandler(inbox);"),
    route(
      "api/stripe/cron",
      "toCronHandler",
      "// On a serverless platform, set CRON_SECRET and schedule this every few minutes.\nexport const GET = toCronHandler(inbox);",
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
      'Add serverExternalPackages: ["stripe-inbox"] to your next.config, and start the application.',
      "In `next dev`, an edit reaches waiting retries with the next delivery, or with Retry in the dashboard.",
    ],
    webhookUrl: "http://localhost:3000/api/stripe",
    dashboardUrl: "http://localhost:3000/admin/stripe",
  };
}
