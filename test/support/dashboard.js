const ORIGIN = "http://shop.example";
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'" };

const decode = (text) => text.replace(/&(amp|lt|gt|quot|#39);/g, (_, name) => ENTITIES[name]);
const attribute = (tag, name) => decode(new RegExp(`\\s${name}="([^"]*)"`).exec(tag)?.[1] ?? "");
const textOf = (html) =>
  decode(html.replace(/^[^]*<main[^>]*>|<svg[^]*?<\/svg>|<[^>]+>/g, " "))
    .replace(/\s+/g, " ")
    .replace(/ ([,.])(?= |$)/g, "$1")
    .trim();

/** An inbox's dashboard without a browser. `see` and `press` resolve to the text of the page that they lead to. */
export function dashboardOf(inbox) {
  const dashboard = inbox.dashboard({ authorize: () => true, basePath: "/" });
  let page = "";

  async function see(path, { method = "GET", cookie = "" } = {}) {
    const response = await dashboard(new Request(ORIGIN + path, { method, headers: { origin: ORIGIN, cookie } }));
    if (response.status === 303)
      return see(response.headers.get("location"), { cookie: response.headers.get("set-cookie") });
    page = await response.text();
    return textOf(page);
  }

  /** The first link or button with this label. `beside` picks a list's item by its text. `fields` fill in the form. */
  function press(label, { beside, ...fields } = {}) {
    const part = beside ? page.split(/<li\b/).find((item) => item.includes(label) && beside.test(textOf(item))) : page;
    const found = [...part.matchAll(/<(a|button)\b([^>]*)>([^]*?)<\/\1>/g)].find(([, , , inner]) =>
      label instanceof RegExp ? label.test(textOf(inner)) : textOf(inner) === label,
    );
    if (!found) throw new Error(`There is no "${label}" in: ${textOf(part)}`);
    if (found[1] === "a") return see(attribute(found[2], "href"));

    const form = part.slice(part.lastIndexOf("<form", found.index), part.indexOf("</form>", found.index));
    const action = attribute(found[2], "formaction") || attribute(form, "action");
    if (attribute(form, "method") === "post") return see(action, { method: "POST" });
    const inputs = [...form.matchAll(/<input[^>]*>/g)].map(([tag]) => [
      attribute(tag, "name"),
      attribute(tag, "value"),
    ]);
    return see(`${action}?${new URLSearchParams({ ...Object.fromEntries(inputs), ...fields })}`);
  }

  return {
    see,
    press,
    headings: () => [...page.matchAll(/<h2>([^]*?)<\/h2>/g)].map(([, inner]) => textOf(inner)),
    /** The rows of the Payments page's CSV, by column. */
    async csv(query = "") {
      await see(`/payments.csv${query}`);
      const cellsOf = (line) => [...`${line},`.matchAll(/("(?:[^"]|"")*"|[^,]*),/g)].map(([, cell]) => cell);
      const [names, ...rows] = page.trim().split("\r\n").map(cellsOf);
      return rows.map((cells) => Object.fromEntries(names.map((name, index) => [name, cells[index]])));
    },
  };
}
