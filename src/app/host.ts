import type { AlertMemory } from "../monitor/alerts.js";
import type { CountMemory } from "../monitor/counters.js";
import { at } from "../util/json.js";

/** What an inbox remembers so that it does not repeat itself. It holds no connection, timer or promise. */
export interface Memory {
  alerts: AlertMemory;
  counts: CountMemory;
  dutiesStartedAt: Map<string, number>;
  /** By reason, the refusals of the current minute. */
  refusals: Map<string, { minute: number; logged: number; cause: string }>;
  noticed: Set<string>;
  /** By client, until when its wrong passwords for the dashboard still count. */
  guessesUntil: Map<string, number>;
}

/** Where an inbox runs. */
export interface Host {
  memory: Memory;
  /** The platform's way to keep the process alive after the response. */
  later?: (task: () => Promise<void>) => void;
  /** The inbox lives for one request, as it must on Cloudflare Workers. The next one gets the same `memory`. */
  perRequest?: boolean;
}

export function newMemory(): Memory {
  return {
    alerts: new Map(),
    counts: { unsaved: new Map(), savedAt: 0 },
    dutiesStartedAt: new Map(),
    refusals: new Map(),
    noticed: new Set(),
    guessesUntil: new Map(),
  };
}

export function detectHost(): Host {
  const waitUntil = supabaseWaitUntil();
  return { memory: newMemory(), later: waitUntil && ((task) => waitUntil(task())) };
}

export function freezesAfterResponse(env: NodeJS.ProcessEnv): boolean {
  // `vercel env pull` writes VERCEL=1 into a developer's .env.local too.
  if (env.VERCEL && env.VERCEL_ENV !== "development" && env.NODE_ENV !== "development") return true;
  return Boolean(
    env.AWS_LAMBDA_FUNCTION_NAME ??
    env.K_SERVICE ??
    env.FUNCTION_TARGET ??
    env.FUNCTIONS_WORKER_RUNTIME ??
    env.DENO_DEPLOYMENT_ID ??
    supabaseWaitUntil(),
  );
}

export function isCloudflareWorker(): boolean {
  return at(globalThis, "navigator", "userAgent") === "Cloudflare-Workers";
}

function supabaseWaitUntil(): ((work: Promise<void>) => void) | undefined {
  const runtime = at(globalThis, "EdgeRuntime");
  const waitUntil = at(runtime, "waitUntil");
  return typeof waitUntil === "function" ? waitUntil.bind(runtime) : undefined;
}
