import { spawn } from "node:child_process";
import { once } from "node:events";

const TIMEOUT_MS = 60_000;
const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];

/** Shell commands. One takes the application's database away, and the other brings it back. */
export interface Outage {
  break: string;
  mend: string;
}

/** Once `break` has begun, `mend` follows: also if `break` or `work` fails, or a signal tells the process to stop. */
export async function during<T>(outage: Outage, work: () => Promise<T>): Promise<T> {
  const interruption = new AbortController();
  const interrupted = once(interruption.signal, "abort");
  // It stays until the end, because npx passes a Ctrl-C on, which then comes twice.
  const onSignal = (): void => interruption.abort();
  const stop = (): never => {
    throw new Error("The audit was interrupted. The --mend command has run.");
  };
  const mend = (): Promise<void> => run("--mend", outage.mend, " The database may still be down.");

  for (const signal of SIGNALS) process.on(signal, onSignal);
  const result = await run("--break", outage.break)
    .then(() => (interruption.signal.aborted ? stop() : Promise.race([work(), interrupted.then(stop)])))
    // A Ctrl-C also ends the command that is running, so it gets a second try.
    .finally(() => mend().catch(mend))
    .finally(() => SIGNALS.forEach((signal) => process.off(signal, onSignal)));
  return interruption.signal.aborted ? stop() : result;
}

/** It does not read the output, which a server that the command starts would keep open. */
async function run(option: string, command: string, advice = ""): Promise<void> {
  const child = spawn(command, { shell: true, stdio: ["ignore", "ignore", "inherit"], timeout: TIMEOUT_MS });
  const [code, signal] = await once(child, "exit");
  if (code !== 0) throw new Error(`The ${option} command failed with ${signal ?? `exit code ${code}`}.${advice}`);
}
