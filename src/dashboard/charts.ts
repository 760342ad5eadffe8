import { html } from "hono/html";
import type { Status } from "../health/status.js";
import type { MoneySum } from "../operate/payments.js";
import type { Period } from "../payments/reports.sql.js";
import { decimalsOf, formatAmount } from "../stripe/money.js";
import { plural } from "../util/text.js";
import type { Html } from "./layout.js";
import { number } from "./pieces.js";

const HEIGHT = 140;
const DAY_MS = 86_400_000;

interface Chart {
  title: string;
  /** The name of each series, by the class that colours it. */
  series: Record<string, string>;
  /** A column has a value for each series. They are stacked, upwards or downwards by their sign. */
  columns: { label: string; description: string; values: number[] }[];
  format: (size: number) => string;
  /** For those who cannot see it. */
  summary: string;
}

/** One for each currency that has moved, since their amounts cannot be compared. */
export function moneyCharts(totals: MoneySum[], days: MoneySum[], { since, until }: Period): Html {
  const length = Math.round((until.getTime() - since.getTime()) / DAY_MS);
  const dates = Array.from({ length }, (_, index) => new Date(since.getTime() + index * DAY_MS));
  const charts = totals.map(({ currency, ...total }) => {
    const byDay = new Map(days.filter((sum) => sum.currency === currency).map((sum) => [sum.day, sum]));
    if (!currency || ![...byDay.values()].some((sum) => sum.in || sum.back)) return false;
    const words = (sum: { in: number; back: number }): string =>
      `${formatAmount(sum.in, currency)} in, ${formatAmount(sum.back, currency)} back`;
    const columns = dates.map((date) => {
      const day = date.toISOString().slice(0, 10);
      const sum = byDay.get(day) ?? { in: 0, back: 0 };
      const label = date.toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
      return { label, description: `${day}: ${words(sum)}`, values: [sum.in, -sum.back] };
    });
    const style = /^[a-z]{3}$/i.test(currency) && { style: "currency" as const, currency };
    const short = new Intl.NumberFormat("en-US", { ...style, notation: "compact", maximumSignificantDigits: 3 });
    return chart({
      title: `${currency.toUpperCase()} by day`,
      series: { in: "In", back: "Back" },
      columns,
      format: (size) => short.format(size / 10 ** decimalsOf(currency)),
      summary: `${words(total)} in ${plural(length, "day")}`,
    });
  });
  return html`<div class="charts">${charts}</div>`;
}

export function eventsChart(hours: Status["hours"]): Html {
  const words = (events: number, failures: number): string =>
    `${plural(events, "event")}, ${plural(failures, "failed attempt")}`;
  const columns = hours.map(({ events, failures }, index) => {
    const label = `${new Date(Date.now() - (23 - index) * 3600_000).toISOString().slice(11, 13)}:00`;
    return { label, description: `${label} UTC: ${words(events, failures)}`, values: [events, -failures] };
  });
  const sum = (name: "events" | "failures"): number => hours.reduce((total, hour) => total + hour[name], 0);
  const summary = `${words(sum("events"), sum("failures"))} in 24 hours`;
  const series = { events: "Events", failures: "Failed attempts" };
  return chart({ title: "By hour, in UTC", series, columns, format: number, summary });
}

/** Widths are in percent, and there is no `viewBox`. So it fits any screen, and its text keeps its size. */
function chart({ title, series, columns, format, summary }: Chart): Html {
  const reach = (sign: number): number =>
    Math.max(...columns.map(({ values }) => values.reduce((sum, value) => sum + Math.max(0, sign * value), 0)));
  const top = roundUp(Math.max(reach(1), reach(-1) / 4, 1));
  // Enough room for its label.
  const bottom = reach(-1) > 0 ? roundUp(Math.max(reach(-1), top / 8)) : 0;
  const pixels = (size: number): number => Math.round((10 * HEIGHT * size) / (top + bottom)) / 10;
  const zero = 6 + pixels(top);
  const x = (index: number): string => `${((100 * index) / columns.length).toFixed(2)}%`;

  const bars = columns.map(({ description, values }, index) => {
    let [above, below] = [zero, zero];
    const rects = Object.keys(series).map((name, n) => {
      const value = values[n] ?? 0;
      const height = value === 0 ? 0 : Math.max(1.5, pixels(Math.abs(value)));
      const y = value > 0 ? (above -= height) : (below += height) - height;
      return (
        height > 0 &&
        html`<rect class="${name}" x="${x(index + 0.12)}" y="${y}" width="${x(0.76)}" height="${height}"/>`
      );
    });
    return html`<g><title>${description}</title>${rects}</g>`;
  });
  const lines = [top, 0, ...(bottom > 0 ? [-bottom] : [])].map((value) => {
    const y = zero - pixels(value);
    return html`<line class="${value === 0 && "zero"}" x2="100%" y1="${y}" y2="${y}"/>
      <text x="-8" y="${y + 4}" text-anchor="end">${format(Math.abs(value))}</text>`;
  });
  const last = columns.length - 1;
  const labels = [...new Set([0, Math.floor(last / 2), last])].map((index) => {
    const [at, anchor] = index === 0 ? [0, "start"] : index === last ? [last + 1, "end"] : [index + 0.5, "middle"];
    return html`<text x="${x(at)}" y="${HEIGHT + 24}" text-anchor="${anchor}">${columns[index]?.label}</text>`;
  });
  const keys = Object.entries(series).map(([name, label]) => html`<span class="key ${name}">${label}</span>`);
  return html`<figure class="chart pad">
    <figcaption class="row"><h3>${title}</h3><small class="row end">${keys}</small></figcaption>
    <svg height="${HEIGHT + 28}" role="img" aria-label="${summary}">${lines}${bars}${labels}</svg>
  </figure>`;
}

/** To the next number that is easy to read. */
function roundUp(size: number): number {
  const power = 10 ** Math.floor(Math.log10(size));
  return Math.ceil(power * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((step) => step * power >= size) ?? 10));
}
