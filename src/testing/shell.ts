import { exec } from "node:child_process";
import { promisify } from "node:util";
import { textAt } from "../util/json.js";

const TIMEOUT_MS = 60_000;

/** Runs the shell command that a user has given for this option, and resolves to what it prints. */
export async function runShell(option: string, command: string): Promise<string> {
  try {
    const running = promisify(exec)(command, { timeout: TIMEOUT_MS, maxBuffer: 2 ** 24 });
    running.child.stdin?.end();
    return (await running).stdout;
  } catch (error) {
    // Not the error's own message, which repeats the command and any password in it.
    throw new Error(
      `The ${option} command failed: ${textAt(error, "stderr")?.trim().slice(0, 300) ?? "it printed no error."}`,
    );
  }
}
