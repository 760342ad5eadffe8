import { existsSync, statSync } from "node:fs";
import { Command } from "@commander-js/extra-typings";
import { missingToReceive, type Settings } from "../../app/settings.js";
import { readEnvelope } from "../../events/envelope.js";
import { isPattern } from "../../events/patterns.js";
import { signedHeaders } from "../../events/sign.js";
import { servicesOf } from "../../lifecycle/internals.js";
import { InboxError } from "../../util/errors.js";
import { startOfBody } from "../../util/http.js";
import { plural } from "../../util/text.js";
import { loadInboxesOrDefault, type Invocation } from "../config.js";
import { EXIT, usageError } from "../exit.js";
import { print } from "../output.js";
import { findEventFiles, freshen, readEventFile, sampleEvent } from "../saved-events.js";
import { DEFAULT_PORT, webhookPath } from "../server.js";

export const sendCommand = new Command("send")
  .description("sign saved or sample events and post them")
  .argument("<events...>", "JSON files, folders of them, or event types to make a sample of")
  .option("--to <url>", "where to post (default: the address of `stripe-inbox serve`)")
  .option("--fresh", "give each a new event id and object id, and the inbox's mode")
  .addHelpText(
    "after",
    "\nExamples:\n  stripe-inbox send invoice.paid\n  stripe-inbox send invoice-paid.json\n" +
      "  stripe-inbox send fixtures --fresh --to http://localhost:3000/api/stripe",
  )
  .action(async (sources, { to, fresh }, command) => {
    const settings = await chooseSettings(command, to);
    const [secret] = settings.secrets;
    if (!secret) throw missingToReceive(settings);
    const url = to ?? `http://127.0.0.1:${DEFAULT_PORT}${webhookPath(settings.mode)}`;
    if (!/^https?:\/\//.test(url) || !URL.canParse(url))
      throw usageError("--to takes a URL that starts with http:// or https://.");

    // Every file is checked before any is sent, so that a bad one leaves nothing half done.
    const checked = (await Promise.all(sources.map(checkSource))).flat();
    let [sent, accepted] = [0, 0];
    for (const { file, bodies } of checked)
      for (const saved of bodies()) {
        sent++;
        const body = fresh ? freshen(saved, settings.mode === "live") : saved;
        const response = await post(url, body, secret);
        const reason = /"reason":"(\w+)"/.exec(await startOfBody(response, 4096, 5000))?.[1] ?? response.statusText;
        const envelope = readEnvelope(body);
        print(`${response.status} ${reason}  ${envelope?.id}  ${envelope?.type}  ${file}`);
        if (response.ok) accepted++;
      }
    print(`${accepted} of ${plural(sent, "event")} accepted.`);
    if (accepted < sent) process.exitCode = EXIT.failed;
  });

/** A file is read again when its turn comes, so that only one is in memory. A pipe can be read only once. */
async function checkSource(source: string): Promise<{ file: string; bodies: () => string[] }[]> {
  const kept = (file: string, bodies: string[]) => ({ file, bodies: () => bodies });
  const isType = isPattern(source) && !/\.json$/i.test(source) && !existsSync(source);
  if (isType) return [kept("(a sample)", [await sampleEvent(source)])];
  return findEventFiles([source]).map((file) => {
    const bodies = readEventFile(file);
    return statSync(file).isFile() ? { file, bodies: () => readEventFile(file) } : kept(file, bodies);
  });
}

/** Of two inboxes, the live one is meant only when the URL says so. */
async function chooseSettings(command: Invocation, to = ""): Promise<Settings> {
  const [first, second] = await loadInboxesOrDefault(command);
  const wanted = to.includes(webhookPath("live")) ? "live" : "test";
  return servicesOf(second && servicesOf(second).settings.mode === wanted ? second : first).settings;
}

async function post(url: string, body: string, secret: string): Promise<Response> {
  const headers = signedHeaders(body, secret);
  return fetch(url, { method: "POST", body, headers, redirect: "manual", signal: AbortSignal.timeout(30_000) }).catch(
    (cause: unknown) => {
      throw new InboxError("unreachable", `No server answered at ${url}`, { cause });
    },
  );
}
