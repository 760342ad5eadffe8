import type { Services } from "../app/services.js";
import { RULE_NAMES } from "./rules.js";
import { readStatus, type Status } from "./status.js";
import { totalCounts } from "./status.sql.js";

type Sample = [labels: Record<string, string>, value: number];

interface Metric {
  name: string;
  help: string;
  samples(status: Status, counts: Awaited<ReturnType<typeof totalCounts>>): Sample[];
}

const seconds = (time: Date | null | undefined): Sample[] => [[{}, (time?.getTime() ?? 0) / 1000]];

/** A name that ends in `_total` is a counter. Labels are bounded by the handlers and the currencies. */
const METRICS: Metric[] = [
  {
    name: "attention",
    help: "For each rule of the overview: 0 if all is well, 1 for a warning, 2 for a problem.",
    samples: ({ attention }) =>
      RULE_NAMES.map((rule) => [
        { rule },
        { none: 0, warning: 1, problem: 2 }[attention.find((one) => one.rule === rule)?.level ?? "none"],
      ]),
  },
  {
    name: "stuck_amount",
    help: "The payments that are missing, dead or late, or wait for their user, in the currency's smallest unit.",
    samples: ({ stuckPayments }) =>
      stuckPayments.map(({ why, back, currency, amount }) => [
        { why, direction: back ? "back" : "in", currency: currency ?? "" },
        amount,
      ]),
  },
  {
    name: "deliveries_total",
    help: "Deliveries, by the reason in their answer.",
    samples: (_, counts) =>
      counts
        .filter(({ handler, outcome }) => !handler && outcome !== "recovered")
        .map(({ outcome, count }) => [{ reason: outcome }, count]),
  },
  {
    name: "recovered_events_total",
    help: "Events that never arrived, and were recovered.",
    samples: (_, counts) => [
      [{}, counts.find(({ handler, outcome }) => !handler && outcome === "recovered")?.count ?? 0],
    ],
  },
  {
    name: "attempts_total",
    help: "Attempts that have ended.",
    samples: (_, counts) =>
      counts.filter(({ handler }) => handler).map(({ handler, outcome, count }) => [{ handler, outcome }, count]),
  },
  {
    name: "runs",
    help: "Runs that are unfinished or dead.",
    samples: ({ handlers }) =>
      handlers.flatMap((load) =>
        (["waiting", "retrying", "running", "dead"] as const).map((state): Sample => [
          { handler: load.handler, state },
          load[state],
        ]),
      ),
  },
  {
    name: "oldest_due_run_seconds",
    help: "How long the oldest run that is due has waited.",
    samples: ({ handlers }) =>
      handlers.map(({ handler, dueSince }) => [{ handler }, dueSince ? (Date.now() - dueSince.getTime()) / 1000 : 0]),
  },
  {
    name: "handler_paused",
    help: "Whether the handler is paused.",
    samples: ({ handlers }) => handlers.map(({ handler, paused }) => [{ handler }, Number(paused)]),
  },
  {
    name: "last_event_timestamp_seconds",
    help: "When the last event was stored.",
    samples: ({ lastEventAt }) => seconds(lastEventAt),
  },
  {
    name: "last_recovery_timestamp_seconds",
    help: "When the last recovery ended. Zero if it failed.",
    samples: ({ recovery }) => seconds(recovery?.error ? null : recovery?.endedAt),
  },
];

/** In Prometheus's text format. They come from the database, so any one process reports for all. */
export async function metricsResponse(inboxes: Services[]): Promise<Response> {
  const read = await Promise.all(
    inboxes.map(async (inbox) => ({ status: await readStatus(inbox), counts: await totalCounts(inbox.db) })),
  );
  const lines = METRICS.flatMap((metric) => {
    const name = `stripe_inbox_${metric.name}`;
    const samples = read.flatMap(({ status, counts }) =>
      metric.samples(status, counts).map(([labels, value]) => {
        // JSON escapes quotes and backslashes as Prometheus does, and no label has control characters.
        const pairs = Object.entries({ mode: status.mode, ...labels }).map(
          ([key, text]) => `${key}=${JSON.stringify(text)}`,
        );
        return `${name}{${pairs.join()}} ${value}`;
      }),
    );
    return [
      `# HELP ${name} ${metric.help}`,
      `# TYPE ${name} ${name.endsWith("_total") ? "counter" : "gauge"}`,
      ...samples,
    ];
  });
  return new Response(`${lines.join("\n")}\n`, {
    headers: { "content-type": "text/plain; version=0.0.4; charset=utf-8" },
  });
}
