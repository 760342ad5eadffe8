import type { Follower } from "./followers.js";
import type { EventHandler } from "./on.js";

/** What `on`, `onChange` and `onCheckoutPaid` return. */
export type Handler = EventHandler | Follower;
