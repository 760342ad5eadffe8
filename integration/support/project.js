import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { expect, onTestFinished } from "vitest";
import { start } from "./helpers.js";

export const env = {
  STRIPE_WEBHOOK_SECRET: "whsec_init",
  STRIPE_INBOX_DASHBOARD_PASSWORD: "init",
  NEXT_TELEMETRY_DISABLED: "1",
  npm_config_update_notifier: "false",
};

/** A user's project inside `parent`, whose packages it can import. A file that is not text is written as JSON. */
export function newProject(files, parent = ".") {
  const cwd = mkdtempSync(resolve(parent, ".init-"));
  onTestFinished(() => rmSync(cwd, { recursive: true, force: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, name)), { recursive: true });
    writeFileSync(join(cwd, name), typeof content === "string" ? content : JSON.stringify(content));
  }
  async function run(program, ...args) {
    const command = start(program, args, { cwd, env });
    expect(await command.exited, command.output()).toBe(0);
    return command.output();
  }
  // Not by `require.resolve`, which remembers an answer after the package has gone.
  const cli = () =>
    createRequire(join(cwd, "app.js"))
      .resolve.paths("stripe-inbox")
      .map((packages) => join(packages, "stripe-inbox/dist/cli/main.js"))
      .find(existsSync);
  return { cwd, run, cli, command: (...args) => run("node", cli(), ...args) };
}
