import { writeFileSync } from "node:fs";
import { Command, InvalidArgumentError } from "@commander-js/extra-typings";
import { ASKS_FOR_RECEIPT } from "../../relays/application.js";
import { MESSAGE_TYPES } from "../../relays/messages.js";
import { audit } from "../../testing/audit/audit.js";
import { markdownReport, plainReport } from "../../testing/audit/report.js";
import { Target } from "../../testing/audit/target.js";
import { SCENARIOS } from "../../testing/fake/scenarios.js";
import { splitSecrets } from "../../util/secrets.js";
import { suggest } from "../../util/validate.js";
import { jsonOption, parsePort, valueOptions, valuesIn } from "../arguments.js";
import { readVariables } from "../environment.js";
import { EXIT, usageError } from "../exit.js";
import { printError, report } from "../output.js";

export const auditCommand = new Command("audit")
  .description("check any Stripe webhook endpoint from outside; it needs only STRIPE_WEBHOOK_SECRET")
  .argument("[url]", "the endpoint, in test mode on this machine (default: STRIPE_INBOX_DELIVER_TO)", parseUrl)
  .option("--messages", "send what `deliver` sends, and not Stripe's events; the default for STRIPE_INBOX_DELIVER_TO")
  .option("--reset <command>", "empties the application's tables, before each run of a scenario")
  .option("--observe <command>", "prints what the application has stored")
  .option("--scenario <names...>", "what to play with those two (default: orders, subscriptions and refunds)")
  .option("--break <command>", "takes the application's database away, to see whether payments are lost meanwhile")
  .option("--mend <command>", "brings it back; it runs also if the audit fails or is interrupted")
  .option("--settle <seconds>", "how long the output must stay the same to count as final", parseSeconds, 2)
  .option("--stripe-port <port>", "serve the fake Stripe here, for an endpoint that fetches objects", parsePort)
  .option("--remote", "allow a host that is not this machine")
  .option("--out <file>", "also write the report as Markdown")
  .addOption(jsonOption())
  .addHelpText(
    "after",
    `
It sends signed, made-up payments, and your code will act on them.

Examples:
  stripe-inbox audit http://localhost:3000/webhooks/stripe
  stripe-inbox audit http://localhost:3000/webhooks/stripe \\
    --reset 'psql -c "truncate orders"' --observe 'psql -c "select id, status from orders"' \\
    --break 'docker compose stop db' --mend 'docker compose start db'`,
  )
  .action(async (given, options) => {
    const { reset, observe, scenario, mend, settle, stripePort, remote, out, json } = options;
    const env = readVariables();
    const deliverTo = env.STRIPE_INBOX_DELIVER_TO ? new URL(env.STRIPE_INBOX_DELIVER_TO) : undefined;
    const url = given ?? deliverTo;
    if (!url) throw usageError("Give the endpoint's URL, or set STRIPE_INBOX_DELIVER_TO.");
    const isDelivered = options.messages ?? url.pathname === deliverTo?.pathname;
    const messages = isDelivered ? (env.STRIPE_INBOX_DELIVER_TYPES ?? MESSAGE_TYPES) : undefined;
    const [secret] = splitSecrets(messages && env.STRIPE_INBOX_DELIVER_SECRET, process.env.STRIPE_WEBHOOK_SECRET);
    if (!secret) throw usageError("Set STRIPE_WEBHOOK_SECRET to the signing secret that the endpoint uses.");
    const target = new Target(url, secret, env.STRIPE_INBOX_DELIVER_RECEIPT ? ASKS_FOR_RECEIPT : {});
    if (!target.isLoopback && !remote)
      throw usageError(
        `${url.hostname} is not this machine. The audit sends signed, made-up payments. ` +
          "If that is a test system of yours, add --remote.",
      );
    if (!reset !== !observe || (scenario && !reset)) throw usageError("A scenario needs both --reset and --observe.");
    const outage = options.break && mend && reset ? { break: options.break, mend } : undefined;
    if (!outage && (options.break ?? mend) !== undefined)
      throw usageError("Give --break and --mend together, and with --reset and --observe, which show what was lost.");
    // An export keeps its own ids, so only the first of its runs would count as new.
    const unknown = scenario?.find((name) => !Object.hasOwn(SCENARIOS, name));
    if (unknown) throw usageError(`There is no scenario "${unknown}". ${suggest(unknown, Object.keys(SCENARIOS))}`);

    const effects =
      reset && observe ? { reset, observe, scenarios: scenario, outage, settleMs: 1000 * settle } : undefined;
    const { results, problem } = await audit(target, { values: valuesIn(options), stripePort, effects, messages });

    const findings = results.filter(({ outcome }) => outcome === "finding").length;
    process.exitCode = findings > 0 ? EXIT.failed : problem ? EXIT.usage : EXIT.ok;
    report(json, { endpoint: target.name, findings, results }, ...plainReport(target.name, results));
    if (problem) printError(problem);
    if (out) writeFileSync(out, markdownReport(target.name, results));
  });

for (const option of valueOptions()) auditCommand.addOption(option);

/** As in `stripe listen`, `http://` can be left out. */
function parseUrl(text: string): URL {
  const whole = /^\w+:\/\//.test(text.trim()) ? text : `http://${text.trim()}`;
  if (!URL.canParse(whole) || !new URL(whole).protocol.startsWith("http"))
    throw new InvalidArgumentError("Expected a URL such as http://localhost:3000/webhooks/stripe.");
  return new URL(whole);
}

function parseSeconds(text: string): number {
  if (!(Number(text) > 0 && Number(text) <= 600)) throw new InvalidArgumentError("Expected seconds, up to 600.");
  return Number(text);
}
