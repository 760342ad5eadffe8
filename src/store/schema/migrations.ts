import { copying } from "./copying.js";
import { forgetting } from "./forgetting.js";
import { running } from "./running.js";
import { stepping } from "./stepping.js";
import { storing } from "./storing.js";
import { tables } from "./tables.js";
import { views } from "./views.js";

/** Forward only: version n is entry n - 1, and a released entry never changes. */
export const migrations: readonly string[] = [
  [tables, views, storing, running, stepping, forgetting, copying].join(""),
];
