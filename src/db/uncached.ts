/** The start of a statement that may only read: any comments, and then `with`, or the place before `select`. */
const START_OF_READ =
  /^((?:\s|--.*\n|\/\*[^]*?\*\/)*)(?:(with(?:\s+recursive)?)\b|(?=[\s(]*(?:select|values|table)\b))/i;

/**
 * The same statement, in a form that Cloudflare's Hyperdrive does not answer from its cache. It promises that for
 * writes, and for statements that use `now()`. It promises nothing for comments, and it finds functions by their names,
 * so it may take a call of one of ours for a plain read. PostgreSQL never runs a `with` query that nothing refers to.
 */
export function uncached(statement: string): string {
  return statement.replace(START_OF_READ, (_, comments: string, start: string | undefined) =>
    start ? `${comments}${start} _uncached as (select now()),` : `${comments}with _uncached as (select now()) `,
  );
}
