// Next.js is the user's own. This is all of it that the adapter uses.
declare module "next/server.js" {
  export function after(task: () => Promise<unknown>): void;
}
