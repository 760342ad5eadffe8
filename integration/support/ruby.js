import { spawnSync } from "node:child_process";
import { join } from "node:path";

export const STAND_INS = join(import.meta.dirname, "stand-ins");

/** Ruby gets Stripe's gem where that is installed, and otherwise the stand-in. */
export const rubyEnv = () => (spawnSync("ruby", ["-e", 'require "stripe"']).status === 0 ? {} : { RUBYLIB: STAND_INS });
