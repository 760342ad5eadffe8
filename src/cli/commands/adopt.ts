import { Command } from "@commander-js/extra-typings";
import { SingleBar } from "cli-progress";
import type { Services } from "../../app/services.js";
import { servicesOf } from "../../lifecycle/internals.js";
import type { SubscriberReport } from "../../operate/adopt-subscribers.js";
import { surveyForAdoption, withoutDatabase, type Adoption, type UnderWay } from "../../operate/adopt.js";
import { listDestinations, nameOf } from "../../stripe/destinations.js";
import { formatAmount } from "../../stripe/money.js";
import { plural } from "../../util/text.js";
import { jsonOption, modeOption } from "../arguments.js";
import { chooseInbox, loadInboxesOrDefault, using } from "../config.js";
import { checkEndpoints } from "../doctor/endpoints.js";
import { finding, linesOfFindings, type Finding } from "../doctor/finding.js";
import { EXIT } from "../exit.js";
import { report } from "../output.js";

const MAX_LISTED = 20;

export const adoptCommand = new Command("adopt")
  .description("before a live business moves in: say what must be settled first; it changes nothing")
  .option("--url <part>", "a part of your endpoint's URL, where the account has other endpoints too")
  .option("--old-check", "your payment handlers skip what the old endpoint has handled")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExample:\n  stripe-inbox adopt --url shop.example.com")
  .action(async ({ url = "", oldCheck = false, json }, command) =>
    using(await loadInboxesOrDefault(command), async (inboxes) => {
      const services = withoutDatabase(servicesOf(chooseInbox(inboxes, command)));
      const { subscribers, underWay } = await withProgress(services);
      const others = await otherEndpoints(services, url);
      const handlesPayments = [...services.registry.handlers.values()].some(({ trigger }) => trigger === "payment");
      const findings = [
        ofSubscribers(subscribers, services.settings.findUser),
        ...ofOtherPrices(subscribers),
        ...ofUnderWay(underWay, oldCheck || !handlesPayments),
        ...(await checkEndpoints(services, url)).map(forSameEndpoint),
        ...others.map((name) =>
          finding(
            "shared",
            "note",
            `${name} also gets this account's events.`,
            'If it is another application\'s, have findUser return false for its "prices".',
          ),
        ),
      ];
      const ok = findings.every(({ level }) => level !== "problem");
      if (!ok) process.exitCode = EXIT.failed;
      const verdict = ok ? "Nothing stands in the way." : "Settle each PROBLEM first.";
      const all = { ok, subscribers, underWay, otherEndpoints: others, findings };
      report(json, all, ...linesOfFindings(findings), "", `${verdict} Nothing has changed.`);
    }),
  );

/** On stderr. Where that is no terminal, it is a line every few seconds. */
async function withProgress(services: Services): Promise<Adoption> {
  const bar = new SingleBar({
    format: "Read {value} objects, now: {kind}",
    clearOnComplete: true,
    noTTYOutput: true,
    notTTYSchedule: 5000,
  });
  bar.start(Infinity, 0, { kind: "checkout.session" });
  try {
    return await surveyForAdoption(services, (kind, count) => bar.increment(count, { kind }));
  } finally {
    bar.stop();
  }
}

/** `stripe-inbox endpoint` may replace the endpoint, and during a move each event must go to one only. */
function forSameEndpoint(found: Finding): Finding {
  if (found.check === "api version") return { ...found, fix: undefined };
  const fix = found.fix?.replace(/^Run .*\. Subscribe to:/, "In Stripe's Dashboard, also subscribe it to:");
  return { ...found, fix };
}

/** `checkEndpoints` reports it if they cannot be listed. */
async function otherEndpoints({ reader }: Services, url: string): Promise<string[]> {
  const { destinations } = await listDestinations(reader).catch(() => ({ destinations: [] }));
  const enabled = destinations.filter((one) => one.enabled);
  const isOneOfSeveral = url === "" && new Set(enabled.map((one) => one.url)).size > 1;
  return enabled.filter((one) => isOneOfSeveral || !one.url.includes(url)).map(nameOf);
}

function ofSubscribers(subscribers: SubscriberReport, findUser: unknown): Finding {
  const { withAccess, notOurs, withoutUser, examples, places } = subscribers;
  const foreign = notOurs > 0 ? `, ${notOurs} of them not ours` : "";
  const counted = `Access is given by ${plural(withAccess, "subscription")}${foreign}.`;
  if (withoutUser === 0) return finding("subscribers", "ok", `${counted} None lacks a user.`);

  const [best] = places;
  const found = places.map(({ place, finds }) => `${place} finds ${finds}`).join(", ");
  const tried = Array.isArray(findUser) ? findUser : ["reference"];
  const add = (place: string): string =>
    typeof findUser === "function"
      ? `Make findUser look at ${place}`
      : `Set findUser: ${JSON.stringify([...new Set([...tried, place])]).replaceAll('","', '", "')}`;
  const fix = best
    ? `${add(best.place)}, if that is your user's id. Of those subscriptions, ${found}.`
    : "Stripe has no id of yours for them. Make findUser a function that looks up customerId in your own table, " +
      'or use the place "customer" if you go by Stripe\'s ids.';
  return finding(
    "subscribers",
    "problem",
    `${counted} No user is found for ${withoutUser}, such as ${examples.join(", ")}.`,
    fix,
  );
}

function ofOtherPrices({ otherPrices }: SubscriberReport): Finding[] {
  const prices = Object.entries(otherPrices).map(([price, count]) => `${price} (${count})`);
  if (prices.length === 0) return [];
  const more = prices.length > MAX_LISTED ? " --json lists all of them." : "";
  const message = `Not ours: ${prices.slice(0, MAX_LISTED).join(", ")}.${more}`;
  const fix = "If one is an old price of yours, add it to findUser, or its subscribers pay and get nothing.";
  return [finding("prices", "note", message, fix)];
}

/** The check is needed even if none is under way: one can begin before the deploy, and a delivery can come twice. */
function ofUnderWay(underWay: UnderWay[], isSettled: boolean): Finding[] {
  if (underWay.length === 0 && isSettled) return [finding("payments", "ok", "None is under way.")];
  const message =
    `Under way: ${underWay.length}. A payment handler gets each when its money moves, and any payment whose event ` +
    "Stripe sends again. The old endpoint may have acted on those already.";
  const fix =
    "Have your payment handlers skip what your old tables already have, as docs/moving-over.md shows. " +
    "Then run this with --old-check.";
  const each = underWay
    .slice(0, MAX_LISTED)
    .map(({ id, what, amount, currency, beganAt }) =>
      finding(
        "",
        "note",
        `${id}: ${what} of ${formatAmount(amount, currency)}, since ${beganAt.toISOString().slice(0, 10)}`,
      ),
    );
  const more = underWay.length > MAX_LISTED ? [finding("", "note", "--json lists all of them.")] : [];
  return [finding("payments", isSettled ? "note" : "problem", message, isSettled ? undefined : fix), ...each, ...more];
}
