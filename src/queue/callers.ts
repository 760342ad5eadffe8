/** What a caller wants a worker to claim. By default, all but chores. */
export interface Focus {
  handlers?: string[];
  lanes?: ReadonlySet<string>;
  /** The lane of an attempt that is waiting for this work, and gives up its slot meanwhile. */
  waitingLane?: string;
  /** The process stays up, so it may claim runs before it has slots for them. */
  ahead?: boolean;
  /** Called when the worker has nothing left to do that it could do within a second. */
  onQuiet?: () => void;
}

/** What all of these callers want together. */
export function wantedBy(callers: Focus[], usual: string[]): { handlers: string[]; only: string[] | undefined } {
  return {
    handlers: [...new Set(callers.flatMap(({ handlers = usual }) => handlers))],
    only: callers.every(({ lanes }) => lanes) ? callers.flatMap(({ lanes = [] }) => [...lanes]) : undefined,
  };
}
