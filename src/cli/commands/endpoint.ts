import { Command, InvalidArgumentError } from "@commander-js/extra-typings";
import type { Services } from "../../app/services.js";
import { servicesOf } from "../../lifecycle/internals.js";
import { applyChange, planEndpoint, type EndpointChange, type EndpointPlan } from "../../operate/endpoint.js";
import { listenLines, neededChannels, neededTypes, typesToListenFor } from "../../operate/needed-events.js";
import { nameOf, type Channel } from "../../stripe/destinations.js";
import { isForbidden } from "../../stripe/refusals.js";
import { SDK_VERSION } from "../../stripe/versions.js";
import { InboxError } from "../../util/errors.js";
import { jsonOption, modeOption } from "../arguments.js";
import { chooseInbox, loadInboxes, using } from "../config.js";
import { EXIT, usageError } from "../exit.js";
import { print, report } from "../output.js";
import { DEFAULT_PORT, webhookPath } from "../server.js";

export const endpointCommand = new Command("endpoint")
  .description("print the event types that the handlers need, or set up the endpoint at Stripe")
  .option("--url <url>", "compare with Stripe's endpoint at this URL, and exit 1 if it differs", parseUrl)
  .option("--yes", "create or update that endpoint")
  .option("--connect", "the endpoint for the events of connected accounts")
  .option("--thin", "the endpoint for thin events")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText(
    "after",
    "\nExamples:\n  stripe-inbox endpoint\n" +
      "  stripe-inbox endpoint --url https://shop.example.com/webhooks/stripe --yes",
  )
  .action(async ({ url, yes, connect = false, thin, json }, command) =>
    using(await loadInboxes(command), async (inboxes) => {
      const services = servicesOf(chooseInbox(inboxes, command));
      const channel: Channel = { format: thin ? "thin" : "snapshot", connect };
      const types = neededTypes(services.registry, channel);
      const others = otherEndpoints(services, channel);
      if (yes && !url) throw usageError("--yes needs --url.");
      if (!url) return printNeeds(services, channel, types, others, json);
      if (types.length === 0)
        throw usageError(["The handlers need no events from such an endpoint.", ...others].join(" "));
      services.reader.requireKey("Reading the endpoint");

      const plan = await planEndpoint(services, url, channel);
      if (!json) print(...describePlan(plan, services, yes));
      let secret: string | null = null;
      try {
        for (const change of yes ? plan.changes : []) {
          secret = (await applyChange(services, url, channel, change).catch(explainRefusal))?.secret ?? secret;
          if (!json) print(`Done: ${describeChange(change)}`);
        }
      } finally {
        // Also after a later change has failed, since Stripe gives it only once.
        // It is the one output that is not masked.
        if (json)
          process.stdout.write(`${JSON.stringify({ ...withoutUrls(plan), applied: yes === true, secret }, null, 2)}\n`);
        else if (secret)
          print(
            "",
            "Its signing secret is shown only this once. " +
              "Add it to STRIPE_WEBHOOK_SECRET, after a comma if there is one already:",
            `  ${secret}`,
          );
      }
      if (!json) print(...nextSteps(plan, yes), ...others);
      if (!yes && (plan.changes.length > 0 || plan.outdated.length > 0)) process.exitCode = EXIT.failed;
    }),
  );

function printNeeds(
  { registry, settings }: Services,
  channel: Channel,
  types: string[],
  others: string[],
  json?: boolean,
): void {
  const apiVersion = channel.format === "snapshot" ? SDK_VERSION : null;
  const listen = listenLines(typesToListenFor(registry), `127.0.0.1:${DEFAULT_PORT}${webhookPath(settings.mode)}`);
  report(
    json,
    { ...channel, apiVersion, types, listen },
    ...(apiVersion ? [`API version: ${apiVersion}`] : []),
    types.length > 0 ? "Event types:" : "The handlers need no events from such an endpoint.",
    ...types.map((type) => `  ${type}`),
    ...others,
    "",
    "To set it up at Stripe: stripe-inbox endpoint --url <your URL>",
    "For local work, with your own address at the end if you do not use `serve`:",
    ...listen.map((line) => `  ${line}`),
  );
}

function otherEndpoints({ registry }: Services, { format, connect }: Channel): string[] {
  return neededChannels(registry, format)
    .filter((other) => other.format !== format || other.connect !== connect)
    .map((other) => [other.format === "thin" && "--thin", other.connect && "--connect"].filter(Boolean).join(" "))
    .map(
      (flags) =>
        "The handlers need another endpoint too. " +
        `Run this command ${flags ? `with ${flags}` : "without --thin and --connect"}.`,
    );
}

function describePlan(
  { current, outdated, unneeded, changes }: EndpointPlan,
  { settings }: Services,
  yes?: boolean,
): string[] {
  return [
    ...(current ? [`${nameOf(current)} is ${current.enabled ? "enabled" : "disabled"}.`] : []),
    ...outdated.map(
      (one) =>
        `${nameOf(one)} sends ${one.apiVersion ?? "the account's default version"}, ` +
        `and the handlers are written for ${SDK_VERSION}.`,
    ),
    ...(current || outdated.length > 0
      ? []
      : [`Stripe has no enabled endpoint of this kind at that URL in ${settings.mode} mode.`]),
    ...(unneeded.length > 0 ? [`No handler needs these, and they are kept: ${unneeded.join(", ")}`] : []),
    ...(yes ? [] : changes.map((change) => `To do: ${describeChange(change)}`)),
  ];
}

function describeChange(change: EndpointChange): string {
  if (change.action === "create") return `create an endpoint for ${change.types.join(", ")}`;
  if (change.action === "subscribe") return `subscribe ${change.endpoint.id} to ${change.types.join(", ")}`;
  return `${change.action} ${change.endpoint.id}`;
}

function nextSteps({ current, outdated, changes }: EndpointPlan, yes?: boolean): string[] {
  const disables = changes.some(({ action }) => action === "disable");
  if (outdated.length === 0 || disables) {
    if (changes.length === 0) return ["It has all that the handlers need."];
    if (!yes) return ["Add --yes to do this."];
    return disables ? ["The move is finished. You can remove the old secret from STRIPE_WEBHOOK_SECRET."] : [];
  }
  return [
    "",
    "An endpoint's version cannot be changed, so a second one takes over. " +
      "Both send each event under one id, so it is handled once.",
    `  1. ${current || yes ? "Done: the second endpoint exists." : "Add --yes, to create the second endpoint."}`,
    "  2. Deploy with both secrets: STRIPE_WEBHOOK_SECRET=whsec_new,whsec_old",
    "  3. After the next event, run this again with --yes and production's DATABASE_URL. It disables the first",
    "     endpoint once the inbox has accepted an event from the second.",
    ...(!yes && current && changes.length > 0 ? ["Add --yes to make the changes above."] : []),
  ];
}

/** A URL may hold credentials. */
function withoutUrls({ current, outdated, unneeded, changes }: EndpointPlan): object {
  return {
    endpoint: current?.id ?? null,
    outdated: outdated.map(({ id }) => id),
    unneeded,
    changes: changes.map((change) => ("endpoint" in change ? { ...change, endpoint: change.endpoint.id } : change)),
  };
}

function explainRefusal(cause: unknown): never {
  if (!isForbidden(cause)) throw cause;
  throw new InboxError(
    "usage",
    "This key may not write webhook endpoints. Run the command once with a STRIPE_SECRET_KEY that may",
    { cause },
  );
}

function parseUrl(text: string): string {
  if (!/^https?:\/\//.test(text.trim()) || !URL.canParse(text))
    throw new InvalidArgumentError("Expected the whole URL, such as https://shop.example.com/webhooks/stripe.");
  if (/^(localhost|127\.|\[::1\])/.test(new URL(text).hostname))
    throw new InvalidArgumentError(
      "Stripe cannot reach this machine. Run the command without --url, for a `stripe listen` line.",
    );
  return text.trim();
}
