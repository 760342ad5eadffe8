import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { Command } from "@commander-js/extra-typings";
import { toNodeHandler } from "../../adapters/node.js";
import { dashboardPassword } from "../../dashboard/password.js";
import { at } from "../../util/json.js";
import { modeOption, parsePort } from "../arguments.js";
import { stopSignal } from "../exit.js";
import { triggeredOption, withInboxToLookAt } from "../looking.js";
import { print } from "../output.js";
import { close, DEFAULT_PORT } from "../server.js";

const ONLY_SHOWS = "This dashboard only shows. To change something, use the one in your server, or a command.\n";

export const dashboardCommand = new Command("dashboard")
  .description("show the dashboard on this machine; it changes nothing, and runs no handler")
  .option("--port <port>", "the port to listen on", parsePort, DEFAULT_PORT + 1)
  .addOption(triggeredOption())
  .addOption(modeOption())
  .addHelpText("after", "\nExample:\n  stripe-inbox dashboard --triggered")
  .action(({ port }, command) =>
    withInboxToLookAt(command, async (_, inbox) => {
      const stopped = stopSignal();
      const newPassword = dashboardPassword() ? "" : randomBytes(9).toString("base64url");
      if (newPassword) process.env.STRIPE_INBOX_DASHBOARD_PASSWORD = newPassword;
      const dashboard = inbox.dashboard({ basePath: "/" });
      const listener = toNodeHandler(async (request) =>
        request.method === "POST" ? new Response(ONLY_SHOWS, { status: 405 }) : dashboard(request),
      );
      const server = createServer(
        (request, response) => void listener(request, response).catch(() => response.destroy()),
      );
      await once(server.listen(port, "127.0.0.1"), "listening");
      print(
        `The dashboard is at http://127.0.0.1:${Number(at(server.address(), "port"))}/`,
        `Sign in with any user name and ${newPassword ? `the password ${newPassword}` : "its password"}`,
      );
      await stopped;
      await close(server);
    }),
  );
