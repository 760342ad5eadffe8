import { setTimeout as sleep } from "node:timers/promises";
import { Command, Option } from "@commander-js/extra-typings";
import type { Services } from "../../app/services.js";
import {
  EVENT_STATES,
  eventsInPages,
  leftOutOf,
  type EventFilter,
  type StoredEvent,
} from "../../operate/events.sql.js";
import { searchSubject } from "../../operate/subject.sql.js";
import { jsonOption, modeOption, parseCount, parseTime } from "../arguments.js";
import { EVENT_COLUMNS, eventRow, eventSummary } from "../event-table.js";
import { stopSignal } from "../exit.js";
import { triggeredOption, withInboxToLookAt } from "../looking.js";
import { cellText, jsonArray, print, printJson, printTable, write } from "../output.js";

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
  .addOption(triggeredOption())
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText(
    "after",
    '\nExamples:\n  stripe-inbox events --follow\n  stripe-inbox events --type "invoice.*" --state dead --since 3d',
  )
  .action((search, { follow, json, type, state, since, until, limit }, command) =>
    withInboxToLookAt(command, async ({ db }) => {
      const filter = {
        type,
        state,
        since,
        until,
        limit,
        subject: search === undefined ? undefined : await searchSubject(db, search),
      };
      if (follow) {
        const show = (event: StoredEvent): void =>
          json ? printJson(eventSummary(event), 0) : print(eventRow(event).map(cellText).join("  "));
        await Promise.race([stopSignal(), keepShowing(db, filter, show)]);
      } else if (json) {
        for await (const text of jsonArray(each(db, filter, eventSummary))) await write(text);
        print("");
      } else {
        // The widths of a table's columns depend on all of its rows, so only these are kept.
        const rows = [];
        for await (const row of each(db, filter, eventRow)) rows.push(row);
        if (rows.length > 0) printTable(EVENT_COLUMNS, rows);
        else print("No stored event matches.");
        const leftOut = await leftOutOf(db, filter);
        if (leftOut) print(`${leftOut} See \`stripe-inbox status\`.`);
      }
    }),
  );

async function* each<T>(db: Services["db"], filter: EventFilter, view: (event: StoredEvent) => T): AsyncGenerator<T> {
  for await (const page of eventsInPages(db, filter)) yield* page.map(view);
}

async function keepShowing(db: Services["db"], first: EventFilter, show: (event: StoredEvent) => void): Promise<never> {
  let shown = new Set<string>();
  let [filter, oldest] = [first, first.since?.getTime() ?? 0];
  for (let newest = 0; ; await sleep(1000)) {
    const found = new Set<string>();
    for await (const page of eventsInPages(db, filter))
      for (const event of page) {
        if (!shown.has(event.id)) show(event);
        newest = event.receivedAt.getTime();
        if (filter === first && found.size === 0) oldest = newest;
        found.add(event.id);
      }
    shown = found;
    filter = { ...first, since: new Date(Math.max(oldest, newest - OVERLAP_MS)), limit: 5000 };
  }
}
