import { cpSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { newDatabase } from "./support/helpers.js";
import { newProject } from "./support/project.js";

const compilerOptions = { module: "nodenext", target: "es2023", types: ["node"], strict: true, outDir: "dist" };

const lifeOn = (database) => `
  import { testInbox } from "stripe-inbox/testing";
  import { handlers, seen } from "./handlers.mjs";
  const { stripe, close } = await testInbox({ handlers, database: "${database}" });
  await stripe.play("subscription-trial");
  await close();
  console.log(JSON.stringify(seen));`;

test.each(["stripe-11", "stripe-14", "stripe-17", "stripe"])(
  "with %s, the built package passes a full type check, and follows a subscription",
  async (sdk) => {
    const handlers = readFileSync("fixtures/oldest-sdk.ts", "utf8");
    const project = newProject({
      "package.json": {},
      "tsconfig.json": { compilerOptions },
      "handlers.cts": handlers,
      "handlers.mts": handlers,
      "life.mts": lifeOn((await newDatabase()).url),
      ...(sdk !== "stripe-11" && { "events.mts": readFileSync("fixtures/any-sdk.ts", "utf8") }),
    });
    // A copy of the package finds the project's own SDK.
    cpSync(`../node_modules/${sdk}`, join(project.cwd, "node_modules/stripe"), { recursive: true });
    cpSync("node_modules/stripe-inbox", join(project.cwd, "node_modules/stripe-inbox"), { recursive: true });

    await project.run(resolve("../node_modules/.bin/tsc"));
    expect(await project.run("node", "dist/life.mjs")).toContain(
      JSON.stringify({ paid: [0, 900, 900, 2700], back: [1350], status: "canceled" }),
    );
  },
);
