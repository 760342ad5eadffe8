/** The whole style sheet. It is inlined, and allowed by its hash. */
export const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --sunken: #f3f4f7; --line: #e2e5eb; --text: #161a23; --muted: #5c6577;
  --accent: #5149dd; --bar: #7a73ee; --good: #0f7040; --warn: #8a5200; --bad: #c0243c; --test: #e8930c;
  --back: #d9730d;
  --mono: ui-monospace, "SF Mono", "Cascadia Mono", Menlo, "DejaVu Sans Mono", monospace;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0e1016; --card: #171a22; --sunken: #11141b; --line: #2a2f3c; --text: #e8eaf0; --muted: #9aa3b5;
    --accent: #a6a2ff; --bar: #7a73ee; --good: #5fd39a; --warn: #f0b955; --bad: #ff8494; --back: #f2a65a;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0; background: var(--page); color: var(--text); font: 14px/1.5 Inter, system-ui, sans-serif;
  overflow-wrap: anywhere;
}
a { color: var(--accent); text-decoration: none; }
a:hover, p a { text-decoration: underline; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }
h1, h2, h3, p, ul, ol, dl, dd, pre, figure { margin: 0; padding: 0; }
ul, ol { list-style: none; }
h1 { font-size: 22px; letter-spacing: -.02em; }
h2, h3 { font-size: 14px; font-weight: 600; }
code, pre, .id { font: 12px/1.6 var(--mono); }
pre {
  padding: 12px 14px; background: var(--sunken); border-radius: 8px; white-space: pre-wrap; max-height: 34rem;
  overflow: auto;
}
small, .muted { color: var(--muted); font-size: 12.5px; font-weight: 400; }
time { white-space: nowrap; }
summary { cursor: pointer; color: var(--muted); font-size: 12.5px; }
input, select, button, .button {
  font: inherit; color: inherit; height: 34px; padding: 0 12px; background: var(--card); border: 1px solid var(--line);
  border-radius: 8px; min-width: 0;
}
button, .button {
  display: inline-flex; align-items: center; font-weight: 500; white-space: nowrap; overflow: hidden; cursor: pointer;
}
button:hover, .button:hover { border-color: var(--muted); text-decoration: none; }
button.primary { background: var(--accent); border-color: var(--accent); color: var(--card); }

button.small { height: 26px; padding: 0 10px; font-size: 12.5px; }

.skip, .unseen { position: absolute; left: -999px; }
.skip:focus { left: 8px; top: 8px; z-index: 2; padding: 8px 12px; background: var(--card); }
.top {
  position: sticky; top: 0; z-index: 1; background: var(--card); border-bottom: 1px solid var(--line);
  border-top: 3px solid var(--mode); --mode: var(--good); --tone: var(--good);
}
.top.test { --mode: var(--test); --tone: var(--warn); }
.top > div, main { max-width: 1180px; margin: 0 auto; padding: 10px 24px; }
.top > div { display: flex; flex-wrap: wrap; align-items: center; gap: 8px 12px; }
.brand {
  display: flex; align-items: center; gap: 8px; color: inherit; font-size: 15px; font-weight: 650;
  letter-spacing: -.01em;
}
.brand svg { width: 22px; fill: none; stroke: var(--accent); stroke-width: 2; stroke-linejoin: round; }
.top nav { display: flex; gap: 2px; margin-left: 12px; }
.top nav a {
  white-space: nowrap; padding: 6px 10px; border-radius: 8px; color: var(--muted); font-weight: 500;
  text-decoration: none;
}
.top nav a:hover, .top nav [aria-current=page] { color: var(--text); background: var(--sunken); }
.top form { flex: 0 1 340px; margin-left: auto; }
.top input { width: 100%; background: var(--sunken); }

main, .stack { display: flex; flex-direction: column; gap: 16px; min-width: 0; }
main { padding-block: 28px 64px; }
.row { display: flex; flex-wrap: wrap; align-items: center; gap: 8px 12px; }
.row > * { min-width: 0; max-width: 100%; }
.row > .end { margin-left: auto; }
.columns { display: grid; grid-template-columns: minmax(0, 1fr) 340px; gap: 16px; align-items: start; }
.side-first > :first-child { order: 1; }
.card { background: var(--card); border: 1px solid var(--line); border-radius: 12px; overflow: hidden; }
.card > header { padding: 13px 18px; border-bottom: 1px solid var(--line); }
.pad, .list > li { padding: 14px 18px; }
.list > li + li { border-top: 1px solid var(--line); }
.tight { gap: 8px; }
.empty { padding: 40px 18px; text-align: center; align-items: center; }
.empty p { color: var(--muted); max-width: 36rem; }
.notice { padding: 12px 18px; border-radius: 12px; --tone: var(--accent); }

.done, .ok, .handled { --tone: var(--good); }
.retrying, .warning, .recovered, .paused, .postponed { --tone: var(--warn); }
.dead, .failed, .crashed, .problem, .missing { --tone: var(--bad); }
.running, .waiting { --tone: var(--accent); }
.badge, .mode, .notice {
  color: var(--tone, var(--muted)); background: color-mix(in srgb, var(--tone, var(--muted)) 12%, transparent);
}
.badge, .mode {
  display: inline-block; padding: 1px 9px; border-radius: 99px; font-size: 12px; font-weight: 550; white-space: nowrap;
}
.toned { color: var(--tone); font-weight: 600; }
.concern { flex-wrap: nowrap; }
.concern::before { content: ""; flex: none; width: 8px; height: 8px; border-radius: 50%; background: var(--tone); }
.problem-head, .case { display: flex; flex-wrap: wrap; align-items: center; gap: 8px 16px; }
.problem-head > :first-child, .case > :first-child { flex: 1 1 320px; min-width: 0; }
.problem-head + .cases { margin: 10px 0 0 20px; background: var(--sunken); border-radius: 8px; }
.problem-head + .cases > li { padding: 10px 14px; }
.case > div > small { display: block; }
.doubt { padding: 12px 18px; background: color-mix(in srgb, var(--warn) 12%, transparent); }
details.more > summary { padding: 12px 18px; }
pre.failed { color: var(--bad); background: color-mix(in srgb, var(--bad) 7%, transparent); }

.tiles { display: grid; grid-template-columns: repeat(4, minmax(0, 1fr)); gap: 16px; }
.tiles dt { color: var(--muted); font-size: 12.5px; font-weight: 500; }
.tiles strong { display: block; font-size: 23px; font-weight: 620; letter-spacing: -.02em; }
.facts { display: grid; grid-template-columns: 84px minmax(0, 1fr); gap: 8px 12px; align-items: baseline; }
.facts dt { color: var(--muted); font-size: 12.5px; }

.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 380px), 1fr)); }
table + .charts, .charts + details { border-top: 1px solid var(--line); }
.chart svg { display: block; width: calc(100% - 52px); margin: 10px 0 0 52px; overflow: visible; }
.chart line { stroke: var(--line); }
.chart .zero { stroke: var(--muted); }
.chart text { fill: var(--muted); font-size: 11px; }
.chart g:hover { opacity: .7; }
.events, .in { fill: var(--bar); --key: var(--bar); }
.failures { fill: var(--bad); --key: var(--bad); }
.back { fill: var(--back); --key: var(--back); }
.key::before {
  content: ""; display: inline-block; width: 9px; height: 9px; margin-right: 6px; border-radius: 2px;
  background: var(--key);
}

table { width: 100%; border-collapse: collapse; }
th, td { padding: 10px 9px; text-align: left; }
th { color: var(--muted); font-size: 12px; font-weight: 500; white-space: nowrap; }
td { border-top: 1px solid var(--line); }
tr > :first-child { padding-left: 18px; }
tr > :last-child { padding-right: 18px; }
tfoot td { font-weight: 600; }
td:first-child { min-width: 14rem; }
tbody tr:hover { background: var(--sunken); }
td .muted.id { display: block; font-size: 11px; }
.right { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.strong { color: inherit; font-weight: 550; }

.timeline { padding: 8px 18px; }
.timeline li { position: relative; padding: 8px 0 8px 24px; }
.timeline li::before { content: ""; position: absolute; inset: 0 auto 0 4px; border-left: 2px solid var(--line); }
.timeline li::after {
  content: ""; position: absolute; left: 0; top: 14px; width: 10px; height: 10px; border-radius: 50%;
  background: var(--tone, var(--muted)); box-shadow: 0 0 0 3px var(--card);
}
.filters label { display: flex; flex-direction: column; flex: 1 1 160px; gap: 2px; min-width: 0; }
.filters { align-items: end; }

@media (max-width: 1180px) {
  td time { display: inline-block; max-width: 7em; white-space: normal; overflow-wrap: normal; }
}
@media (max-width: 1000px) {
  .columns { grid-template-columns: minmax(0, 1fr); }
  .side-first > :first-child { order: 0; }
  .top form { flex: 1 1 160px; }
  thead { position: absolute; left: -999px; }
  tbody tr, tfoot tr { display: flex; flex-wrap: wrap; align-items: center; gap: 4px 14px; padding: 12px 18px; }
  tbody tr + tr, tfoot tr { border-top: 1px solid var(--line); }
  table tr > td:nth-child(n) { padding: 0; border: 0; text-align: left; white-space: normal; min-width: 0; }
  td:first-child { flex-basis: 100%; }
  td time { max-width: none; }
  td:empty { display: none; }
  td[data-label]::before { content: attr(data-label) " "; color: var(--muted); font-size: 12px; }
}
@media (max-width: 860px) {
  .top { position: static; }
  .tiles { grid-template-columns: repeat(2, minmax(0, 1fr)); gap: 12px; }
  .tiles strong { font-size: 18px; }
  .top > div, main { padding-inline: 14px; }
  main { padding-top: 14px; gap: 12px; }
  .top nav { order: 1; flex-basis: 100%; margin: 0; }
  input, select { font-size: 16px; }
}
@media (max-width: 640px) {
  .top .mode { margin-left: auto; }
  .top form { flex-basis: 100%; }
  .top nav { order: 0; gap: 0; overflow-x: auto; }
  .top nav a { flex: auto; padding-inline: 4px; font-size: 12.5px; text-align: center; }
  .timeline .row > .end, main > .row > .end { margin-left: 0; }
  .timeline .row { row-gap: 0; }
  .problem-head + .cases { margin-left: 0; }
  .filters label { flex-basis: 140px; }
}
`;
