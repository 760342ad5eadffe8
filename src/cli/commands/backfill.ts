import { Command } from "@commander-js/extra-typings";
import { Presets, SingleBar } from "cli-progress";
import type { Services } from "../../app/services.js";
import { finishRefreshes } from "../../operate/copy.js";
import { unhandledPayments, type PaymentTotal } from "../../operate/reconcile.js";
import { kindsOf } from "../../routing/handler.js";
import type { Kind } from "../../stripe/kinds.js";
import { formatAmount } from "../../stripe/money.js";
import { isPaymentKind } from "../../stripe/payment-rules.js";
import { plural } from "../../util/text.js";
import { backfill, type Backfill } from "../../walks/backfill.js";
import { chooseKinds, modeOption } from "../arguments.js";
import { assertSameUsers, findConfig, withInboxOrCreate } from "../config.js";
import { usageError } from "../exit.js";
import { print } from "../output.js";

export const backfillCommand = new Command("backfill")
  .description("copy the objects that Stripe already has; if interrupted, it resumes")
  .argument("[kinds...]", "default: every kind that the inbox keeps a copy of")
  .option("--run <handlers...>", "run these onSubscriber, onChange or payment handlers on what is found")
  .option("--yes", "run a payment handler on old payments; without this, only the plan is shown")
  .option("--account <id>", "a connected account")
  .addOption(modeOption())
  .addHelpText("after", "\nExamples:\n  stripe-inbox backfill\n  stripe-inbox backfill subscription --run access")
  .action((named, { run = [], account = null, yes }, command) =>
    withInboxOrCreate(command, async (services, { worker }) => {
      await assertSameUsers(command, services);
      await services.ready();
      // `onPayment` also follows kinds of which the inbox keeps no whole copy.
      const followed = run.flatMap((name) => {
        const handler = services.registry.handlers.get(name);
        return handler ? kindsOf(handler) : [];
      });
      const kinds = chooseKinds(services, named, followed);
      const follows = (name: string): boolean =>
        kinds.some((kind) => services.registry.followersToRun(kind, account, [name]).length > 0);
      const stray = run.find((name) => !follows(name));
      if (stray)
        throw usageError(`--run takes a handler that follows ${kinds.join(" or ")}, and "${stray}" is not one.`);

      const payments = kinds.filter(isPaymentKind).filter((kind) =>
        run.some((name) => {
          const handler = services.registry.handlers.get(name);
          return handler?.trigger === "payment" && handler.kinds.some((one) => one === kind);
        }),
      );
      if (payments.length > 0 && !yes) {
        const totals = await unhandledPayments(services, { kinds: payments, account, run });
        for (const kind of payments)
          printPlan(
            kind,
            totals.filter((total) => total.kind === kind),
          );
        return print(
          "Nothing has changed. If these were handled before, by other code or by hand, they would be DONE AGAIN.",
          "Add --yes to do it.",
        );
      }

      for (const kind of kinds)
        print(`${kind}: ${plural(await withProgress(services, { kind, account, run }), "object")}`);
      // Handlers that come from variables are left to the server, whose variables may differ.
      const here = findConfig(command) ? run : [];
      const drained = await finishRefreshes(worker, here, 10 * 60_000);
      if (!drained || here.length < run.length) print("Some runs are still waiting. A worker will finish them.");
    }),
  );

function printPlan(kind: Kind, totals: PaymentTotal[]): void {
  const parts = totals.map(
    ({ count, amount, currency }) => `${plural(count, "payment")} of ${formatAmount(amount, currency)}`,
  );
  print(`${kind}: it would run on ${parts.join(", ") || "no payment"}.`);
}

/** Stripe gives no total, so the bar stays one page short of full, and the date tells how far back it has come. */
async function withProgress(services: Services, job: Backfill): Promise<number> {
  const bar = new SingleBar(
    { format: `${job.kind} {bar} {value} objects, back to {day}`, clearOnComplete: true },
    Presets.shades_classic,
  );
  let count = 0;
  bar.start(100, 0, { day: "today" });
  try {
    for await (const page of backfill(services, job)) {
      count += page.length;
      bar.setTotal(count + 100);
      bar.update(count, { day: new Date(Number(page.at(-1)?.created) * 1000).toJSON()?.slice(0, 10) });
    }
    return count;
  } finally {
    bar.stop();
  }
}
