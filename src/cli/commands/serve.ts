import { Command, Option } from "@commander-js/extra-typings";
import { dashboardPassword } from "../../dashboard/password.js";
import { lifecycleOf, servicesOf } from "../../lifecycle/internals.js";
import { listenLines, typesToListenFor } from "../../operate/needed-events.js";
import { assertCanRun } from "../../routing/handler.js";
import { at } from "../../util/json.js";
import { modeOption, parsePort } from "../arguments.js";
import { loadInboxes, using } from "../config.js";
import { stopSignal } from "../exit.js";
import { print } from "../output.js";
import { close, dashboardPath, DEFAULT_PORT, listen, webhookPath } from "../server.js";

export const serveCommand = new Command("serve")
  .description("receive webhooks and run the handlers")
  .addOption(new Option("--port <port>", "the port to listen on").default(DEFAULT_PORT).argParser(parsePort))
  .option("--host <host>", "the address to listen on", "127.0.0.1")
  .option("--forward-to <url>", "pass every event on to your own endpoint; the same as STRIPE_INBOX_FORWARD_TO")
  .addOption(modeOption())
  .addHelpText(
    "after",
    `
/healthz answers 200 while the database does. A request has 10 s to arrive. SIGTERM stops it cleanly.

Examples:
  stripe-inbox serve --host 0.0.0.0 --port 8080
  STRIPE_INBOX_DELIVER_TO=http://localhost:3000/stripe/inbox stripe-inbox serve`,
  )
  .action(async ({ port, host, forwardTo }, command) => {
    if (forwardTo) process.env.STRIPE_INBOX_FORWARD_TO = forwardTo;
    await using(await loadInboxes(command), async (inboxes) => {
      for (const inbox of inboxes) assertCanRun(servicesOf(inbox).settings);
      const stopped = stopSignal();
      await Promise.all(inboxes.map((inbox) => inbox.start()));
      const server = await listen(inboxes, port, host);

      const name = ["0.0.0.0", "::"].includes(host) ? "localhost" : host.includes(":") ? `[${host}]` : host;
      const origin = `http://${name}:${Number(at(server.address(), "port"))}`;
      for (const { settings, db, monitor, registry } of inboxes.map(servicesOf)) {
        const url = origin + webhookPath(settings.mode);
        const dashboard = dashboardPassword() && origin + dashboardPath(inboxes, settings.mode);
        if (dashboard) monitor.alerts.dashboardUrl ??= dashboard;
        print(
          `Receiving ${settings.mode} events at ${url}, into ${db.embedded ? "the embedded database" : "PostgreSQL"}.`,
          ...listenLines(typesToListenFor(registry), url, db.livemode).map((line) => `  ${line}`),
          dashboard
            ? `The dashboard is at ${dashboard}, for any user name with its password.`
            : "Set STRIPE_INBOX_DASHBOARD_PASSWORD to turn the dashboard on.",
        );
      }

      await stopped;
      // Handlers use their grace while the last requests are answered.
      await Promise.all([close(server), ...inboxes.map((inbox) => lifecycleOf(inbox).stopBackground())]);
    });
  });
