import { at, textAt } from "../util/json.js";

const PAGES = "events|failures|payments|payments[.]csv|subscribers|metrics";
const ACTIONS = "retry|dismiss|repair|check-[a-z]+|pause|resume";
/** The end of a path that names one of the dashboard's own routes. */
const ROUTE = new RegExp(`(/(events|customers)/[^/]+|/(${PAGES}|${ACTIONS}))?/?$`);
const MAX_REMEMBERED = 100;

/** Works out where the dashboard is mounted, which a `Request` does not say. */
export class Mount {
  readonly #seen = new Set<string>();

  constructor(private readonly basePath: string | undefined) {}

  /** `base` is the start of every link, and `route` the rest of this request's path. */
  async split(pathname: string, context: unknown): Promise<{ base: string; route: string }> {
    const given = this.basePath?.replace(/\/$/, "");
    const told = given ?? (await toldByFramework(pathname, context));
    const start = told !== null && `${pathname}/`.startsWith(`${told}/`) ? told : this.#guess(pathname);
    // Two slashes at the start would make every link point to another host.
    return { base: (given ?? start).replace(/^\/+/, "/"), route: pathname.slice(start.length) || "/" };
  }

  /** What comes before a known route. A path below one that it has been seen at is then an unknown page. */
  #guess(pathname: string): string {
    const guess = pathname.replace(ROUTE, "");
    const [shortest] = [...this.#seen].filter((seen) => guess.startsWith(`${seen}/`)).sort();
    if (shortest === undefined && this.#seen.size < MAX_REMEMBERED) this.#seen.add(guess);
    return shortest ?? guess;
  }
}

async function toldByFramework(pathname: string, context: unknown): Promise<string | null> {
  // Next.js gives the parts that `[[...path]]` has caught.
  const caught = Object.values(Object(await at(context, "params"))).find(Array.isArray);
  if (!caught) return textAt(context, "mountedAt");
  const parts = pathname.replace(/\/$/, "").split("/");
  return parts.slice(0, -caught.length || undefined).join("/");
}
