import type { OnAlert } from "../alerts.js";

/**
 * Posts alerts to a Slack incoming webhook.
 *
 * @example
 * createInbox({ onAlert: toSlack(process.env.SLACK_WEBHOOK_URL) });
 */
export function toSlack(webhookUrl: string | undefined): OnAlert {
  return async ({ kind, mode, message, url }) => {
    if (!webhookUrl || !URL.canParse(webhookUrl))
      throw new Error("toSlack() was not given the URL of an incoming webhook.");
    const link = url ? ` <${escape(url)}|Open the dashboard>` : "";
    const response = await fetch(webhookUrl, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ text: `*stripe-inbox, ${mode}:* \`${kind}\`\n${escape(message)}${link}` }),
      signal: AbortSignal.timeout(10_000),
      redirect: "manual",
    });
    await response.body?.cancel();
    if (!response.ok) throw new Error(`${new URL(webhookUrl).host} answered ${response.status}.`);
  };
}

/** These three are all that can make a link or a mention. */
function escape(text: string): string {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}
