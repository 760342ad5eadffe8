import type { Settings } from "./settings.js";

const ENDING = "_trigger";

/** Where `trigger` keeps what it makes up: apart, so that no worker and no report takes it for real. */
export function madeUpSchema({ schema }: Settings): string {
  return schema.slice(0, 63 - ENDING.length) + ENDING;
}

export function isMadeUp({ schema, mode, worker }: Settings): boolean {
  return schema.endsWith(ENDING) && mode === "test" && !worker;
}
