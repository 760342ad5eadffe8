import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { FakeEvent } from "../fake/render.js";
import { arrivals, type Schedule } from "../rehearsal/schedules.js";
import { runShell } from "../shell.js";
import { during, type Outage } from "./outage.js";
import { OTHER_SECRET, textOf } from "./probes.js";
import type { Sender } from "./senders.js";
import type { Story } from "./stories.js";
import { isAccepted, type Target } from "./target.js";

/** Stripe sends a refused event again, and so does a trial. */
const RETRIES = 3;
const SHOWN_LINES = 10;
/** A command such as `docker compose start` ends before the database is ready. */
const STARTING_MS = 60_000;

const UNSTEADY =
  "Two clean runs gave different results. " +
  "Let --reset empty all that --observe prints, and leave times and serial ids out.";

export interface Commands {
  /** Shell commands. One empties the application's tables, and the other prints them. */
  reset: string;
  observe: string;
  /** The effects count as complete once `observe` has printed the same for this long. */
  settleMs: number;
}

/** What goes wrong in a trial. A clean run has none of it. */
export interface Trouble {
  schedule?: Schedule;
  /** The events are signed with another secret. */
  forged?: boolean;
  /** It lasts until the retries begin. */
  outage?: Outage;
}

export interface Trial {
  /** What `observe` printed, after the reset and at the end. */
  before: string;
  after: string;
  events: FakeEvent[];
  /** The first event that was never accepted. */
  refused: FakeEvent | undefined;
  /** How many events were sent again. */
  retried: number;
  /** What `observe` printed at the end of an outage in which every event was accepted, if it could. */
  meanwhile: string | undefined;
}

/** Plays stories to the endpoint, one at a time, and reads what they leave behind. */
export class Trials {
  readonly #clean = new Map<Story, Promise<Trial>>();

  constructor(
    private readonly target: Target,
    private readonly sender: Sender,
    private readonly commands: Commands,
  ) {}

  /** It is played once. */
  clean(story: Story): Promise<Trial> {
    const trial = this.#clean.get(story) ?? this.play(story);
    this.#clean.set(story, trial);
    return trial;
  }

  /** A difference only counts if the clean run gives the same a second time. */
  async differenceFromClean(story: Story, observed: string): Promise<string> {
    const { after } = await this.clean(story);
    const difference = differenceOf(after, observed);
    if (difference && differenceOf(after, (await this.play(story)).after)) throw new Error(UNSTEADY);
    return difference;
  }

  /**
   * Ids differ between trials only in their ending, which is taken out of the output.
   * So `reset` need not know of the endpoint's own record of ids.
   */
  async play({ scenario }: Story, { schedule = [], forged, outage }: Trouble = {}): Promise<Trial> {
    const { target, sender, commands } = this;
    await runShell("--reset", commands.reset);
    const before = await this.#observe();
    const ending = `T${randomBytes(3).toString("hex")}`;

    const events: FakeEvent[] = [];
    const refused: FakeEvent[] = [];
    // An endpoint that waits for its database would take the whole timeout for each event.
    let isSilent = false;
    const send = async (event: FakeEvent): Promise<void> => {
      if (isSilent) return void refused.push(event);
      const body = textOf(event);
      const signature = target.sign(body, forged ? { secrets: [OTHER_SECRET] } : {});
      const exchange = await target.post(`A ${forged ? "forged" : "good"} ${event.type}`, body, signature);
      if (!forged && !isAccepted(exchange)) refused.push(event);
      isSilent = outage !== undefined && exchange.status === null;
    };
    const sendAll = (): Promise<void> =>
      sender.play(scenario, ending, async (event, cameFromWrite) => {
        const due = cameFromWrite ? [event] : (events.push(event), arrivals(events, schedule));
        for (const one of new Set(due)) await Promise.all(due.filter((same) => same === one).map(send));
      });

    let meanwhile: string | undefined;
    if (!outage) await sendAll();
    else {
      meanwhile = await during(outage, async () => {
        await sendAll();
        // Work that follows the answer must meet the outage too.
        await sleep(commands.settleMs);
        return refused.length > 0 ? undefined : this.#observe().catch(() => undefined);
      });
      await this.#untilReadable();
    }

    const retried = refused.length;
    for (let round = 0; round < RETRIES && refused.length > 0; round++) {
      await sleep(commands.settleMs);
      isSilent = false;
      for (const event of refused.splice(0)) await send(event);
    }
    const after = (await this.settled()).replaceAll(ending, "");
    return { before, after, events, refused: refused[0], retried, meanwhile: meanwhile?.replaceAll(ending, "") };
  }

  /** An endpoint may answer first and work afterwards. */
  async settled(): Promise<string> {
    let last = await this.#observe();
    for (let tries = 0; tries < 15; tries++) {
      await sleep(this.commands.settleMs);
      const before = last;
      last = await this.#observe();
      if (!differenceOf(before, last)) return last;
    }
    throw new Error("What --observe prints keeps changing by itself. Leave the time out of it.");
  }

  async #untilReadable(deadline = Date.now() + STARTING_MS): Promise<unknown> {
    return this.#observe().catch(async (error: unknown) => {
      if (Date.now() > deadline) throw error;
      await sleep(250);
      return this.#untilReadable(deadline);
    });
  }

  #observe(): Promise<string> {
    return runShell("--observe", this.commands.observe);
  }
}

export function leftNothing({ before, after }: Trial): boolean {
  return !differenceOf(before, after);
}

/** The lines that only one of them has. Their order does not count. */
export function differenceOf(expected: string, actual: string): string {
  const extra = actual.split(/\r?\n/);
  const lacking: string[] = [];
  for (const line of expected.split(/\r?\n/)) {
    if (extra.includes(line)) extra.splice(extra.indexOf(line), 1);
    else lacking.push(line);
  }
  const marked = (mark: string, lines: string[]): string[] =>
    lines.slice(0, SHOWN_LINES).map((line) => `${mark} ${line.slice(0, 300)}`);
  return [...marked("-", lacking), ...marked("+", extra)].join("\n");
}
