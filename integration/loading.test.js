import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { newProject } from "./support/project.js";

const jestTest = (imports) => `${imports}
  test("an order is fulfilled", async () => {
    const orders = onCheckoutPaid(({ session, transaction }) => transaction("add", (db) => db.query("insert into orders values ($1)", [session.id])));
    const setup = "create table orders (id text)";
    const t = await testInbox({ handlers: { orders } });
    await t.db.query(setup);
    await t.stripe.play("checkout-card");
    expect((await t.db.query("select from orders")).rowCount).toBe(1);
    await t.close();
    await rehearse({ handlers: { orders }, scenario: "checkout-card", setup: (db) => db.query(setup), observe: async (db) => (await db.query("table orders")).rows });
  }, 120000);`;
const IMPORTS =
  'import { onCheckoutPaid } from "stripe-inbox";\nimport { rehearse, testInbox } from "stripe-inbox/testing";';

test.each([
  [
    "Jest",
    {
      "package.json": {},
      "order.test.js": jestTest(IMPORTS.replace(/import (.*) from (.*);/g, "const $1 = require($2);")),
    },
  ],
  [
    "ts-jest and node10 resolution",
    {
      "package.json": { jest: { preset: "ts-jest" } },
      "tsconfig.json": {
        compilerOptions: {
          module: "commonjs",
          moduleResolution: "node10",
          target: "es2021",
          strict: true,
          esModuleInterop: true,
          skipLibCheck: true,
          types: ["jest", "node"],
        },
      },
      "any-sdk.ts": readFileSync("fixtures/any-sdk.ts", "utf8"),
      "order.test.ts": jestTest(`${IMPORTS}\nimport "./any-sdk";`),
    },
  ],
])("a CommonJS project tests its handlers with %s", async (_, files) => {
  expect(await newProject(files).run(resolve("node_modules/.bin/jest"))).toMatch(/1 passed/);
});

test.each(["ts", "mjs"])(
  "the command loads a .%s config that imports server-only and a .tsx mail template",
  async (extension) => {
    const project = newProject({
      "package.json": {},
      "tsconfig.json":
        '{ // As Next.js writes it.\n "compilerOptions": { "jsx": "preserve", "paths": { "@/*": ["./src/*"] } } }',
      "src/mail.tsx": 'import "server-only"; export const Mail = ({ id }: { id: string }) => <p>Thanks for {id}</p>;',
      [`src/stripe-inbox.config.${extension}`]: `import "server-only";
      import { renderToStaticMarkup } from "react-dom/server";
      import { createInbox, onCheckoutPaid } from "stripe-inbox";
      import { Mail } from "@/mail";
      export default createInbox({ handlers: { mail: onCheckoutPaid(({ session }) => console.log(renderToStaticMarkup(Mail(session)))) } });`,
    });
    expect(await project.command("trigger", "checkout-card")).toContain("<p>Thanks for cs_");
  },
);

test.each([
  ["with pg and stripe left out", { external: ["pg", "stripe"] }],
  [
    "with the banner that the docs give",
    { banner: { js: /--banner:js='(.*)'/.exec(readFileSync("../docs/deployment.md", "utf8"))?.[1] } },
  ],
])("an esbuild ES module bundle %s loads, handles an event and shows the dashboard", async (_, options) => {
  const project = newProject({
    "app.mjs": `import { createInbox, on } from "stripe-inbox";
      import { delivery, SECRET, snapshot } from "../../test/support/events.js";
      const inbox = createInbox({ secret: SECRET, handlers: { it: on("*", () => console.log("handled")) } });
      await inbox.fetch(delivery(snapshot()));
      await inbox.drain();
      const dashboard = inbox.dashboard({ authorize: () => true });
      for (const page of ["", "/metrics"]) console.log((await dashboard(new Request("http://127.0.0.1/admin" + page))).status);
      await inbox.stop();`,
  });
  const outfile = join(project.cwd, "bundle.mjs");
  const { warnings, metafile } = await build({
    entryPoints: [join(project.cwd, "app.mjs")],
    bundle: true,
    platform: "node",
    format: "esm",
    metafile: true,
    outfile,
    ...options,
  });
  expect([warnings, Object.keys(metafile.inputs).filter((file) => /pglite|commander/.test(file))]).toEqual([[], []]);
  expect(await project.run("node", outfile)).toMatch(/handled[^]*200\n200/);
});
