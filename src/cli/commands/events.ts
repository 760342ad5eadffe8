import { setTimeout as sleep } from "node:timers/promises";
import { Command, Option } from "@commander-js/extra-typings";
import type { Services } from "../../app/services.js";
import { EVENT_STATES, findEvents, type EventFilter, type StoredEvent } from "../../operate/events.sql.js";
import { searchSubject } from "../../operate/subject.sql.js";
import { jsonOption, modeOption, parseCount, parseTime } from "../arguments.js";
import { withInbox } from "../config.js";
import { eventRow, eventSummary, printEvents } from "../event-table.js";
import { stopSignal } from "../exit.js";
import { cellText, print, printJson } from "../output.js";

/** Events can commit out of order, so each look overlaps the last. */
const OVERLAP_MS = 10_000;

export const eventsCommand = new Command("events")
  .description("list the latest events")
  .argument("[search]", "an event, object or customer id, or an email address")
  .option("--type <type>", 'a type, or a pattern such as "invoice.*"')
  .addOption(
    new Option("--state <state>", "with a dead run, with an unfinished run, or recovered").choices(EVENT_STATES),
  )
  .option("--since <time>", "received at or after", parseTime)
  .option("--until <time>", "received before", parseTime)
  .option("--limit <count>", "how many", parseCount, 20)
  .option("-f, --follow", "go on printing events as they arrive; with --json, one a line")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText(
    "after",
    '\nExamples:\n  stripe-inbox events --follow\n  stripe-inbox events --type "invoice.*" --state dead --since 3d',
  )
  .action((search, { follow, json, type, state, since, until, limit }, command) =>
    withInbox(command, async ({ db }) => {
      const filter = {
        type,
        state,
        since,
        until,
        limit,
        subject: search === undefined ? undefined : await searchSubject(db, search),
      };
      const events = (await findEvents(db, filter)).reverse();
      if (follow) {
        const show = (event: StoredEvent): void =>
          json ? printJson(eventSummary(event), 0) : print(eventRow(event).map(cellText).join("  "));
        events.forEach(show);
        await Promise.race([stopSignal(), keepShowing(db, filter, events, show)]);
      } else if (json) printJson(events.map(eventSummary));
      else if (events.length > 0) printEvents(events);
      else print("No stored event matches.");
    }),
  );

async function keepShowing(
  db: Services["db"],
  filter: EventFilter,
  first: StoredEvent[],
  show: (event: StoredEvent) => void,
): Promise<never> {
  let shown = new Set(first.map(({ id }) => id));
  const oldest = first[0]?.receivedAt.getTime() ?? filter.since?.getTime() ?? 0;
  for (let newest = first.at(-1)?.receivedAt.getTime() ?? 0; ; await sleep(1000)) {
    const since = new Date(Math.max(oldest, newest - OVERLAP_MS));
    const recent = (await findEvents(db, { ...filter, since, limit: 5000 })).reverse();
    for (const event of recent) if (!shown.has(event.id)) show(event);
    shown = new Set(recent.map(({ id }) => id));
    newest = recent.at(-1)?.receivedAt.getTime() ?? newest;
  }
}
