import { codeOf, InboxError } from "../util/errors.js";

export const EXIT = { ok: 0, failed: 1, usage: 2 } as const;

export function usageError(message: string): InboxError {
  return new InboxError("usage", message);
}

export function exitCodeOf(error: unknown): number {
  const usageCodes = ["usage", "invalid_option", "missing_setting", "version_mismatch", "wrong_account"];
  return usageCodes.includes(codeOf(error) ?? "") ? EXIT.usage : EXIT.failed;
}

/** Resolves on SIGTERM or SIGINT. A second signal ends the process at once. */
export function stopSignal(): Promise<void> {
  return new Promise((resolve) => {
    const onSignal = (): void => {
      process.off("SIGTERM", onSignal).off("SIGINT", onSignal);
      resolve();
    };
    process.on("SIGTERM", onSignal).on("SIGINT", onSignal);
  });
}
