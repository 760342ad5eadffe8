import { setTimeout as sleep } from "node:timers/promises";
import { signedHeaders } from "../../events/sign.js";
import type { Random } from "../random.js";
import type { FakeEvent } from "./render.js";

/** Where deliveries go: an inbox, or a URL. */
export type Endpoint = string | { fetch(request: Request): Promise<Response> };

/** Each number but `delayMs` is a probability for each event, from 0 to 1. */
export interface DeliveryFaults {
  drop?: number;
  duplicate?: number;
  /** A second Event object for the same change. Only snapshot events have twins. */
  twin?: number;
  reorder?: boolean;
  /** Sends the events side by side, each after a wait of up to this long. */
  delayMs?: number;
}

export interface Delivered {
  event: FakeEvent;
  /** Null when it was dropped, or nothing answered. */
  status: number | null;
}

export async function post(endpoint: Endpoint, event: object, secret: string): Promise<number | null> {
  const body = JSON.stringify(event, null, 2);
  const init = { method: "POST", body, headers: signedHeaders(body, secret) };
  if (typeof endpoint !== "string") return (await endpoint.fetch(new Request("http://127.0.0.1/", init))).status;
  try {
    const response = await fetch(endpoint, { ...init, redirect: "manual", signal: AbortSignal.timeout(20_000) });
    await response.arrayBuffer();
    return response.status;
  } catch {
    return null;
  }
}

export function twinOf(event: FakeEvent): FakeEvent {
  return { ...event, id: `${event.id}twin` };
}

export async function deliver(
  events: FakeEvent[],
  { drop, duplicate, twin, reorder, delayMs }: DeliveryFaults,
  random: Random,
  send: (event: FakeEvent) => Promise<number | null>,
): Promise<Delivered[]> {
  const all = events.flatMap((event) => [
    event,
    ...(random.chance(duplicate) ? [event] : []),
    ...(event.object === "event" && random.chance(twin) ? [twinOf(event)] : []),
  ]);
  const attempt = async (event: FakeEvent): Promise<Delivered> => {
    if (random.chance(drop)) return { event, status: null };
    if (delayMs) await sleep(random.next() * delayMs);
    return { event, status: await send(event) };
  };

  const ordered = reorder ? random.shuffle(all) : all;
  if (delayMs) return Promise.all(ordered.map(attempt));
  const delivered: Delivered[] = [];
  for (const event of ordered) delivered.push(await attempt(event));
  return delivered;
}
