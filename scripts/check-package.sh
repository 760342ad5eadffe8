#!/usr/bin/env bash
# Installs the package outside the checkout, follows the README to a first payment, and serves a TypeScript config.
# Without an argument it installs what `npm pack` makes. With one, that instead: a git URL, say.
set -euo pipefail
readme=$(realpath "$(dirname "$0")/../README.md")
project=$(mktemp -d)
trap 'kill "${server:-}" 2>/dev/null || true; rm -rf "$project"' EXIT

package=${1:-$project/$(npm pack --silent --pack-destination "$project" | tail -n 1)}
cd "$project"
echo '{ "private": true }' > package.json
npm install --silent "$package"

# The README's own lines, so that they cannot go out of date.
sed -n '/^## Your first payment/,/^```$/p' "$readme" | grep '^npx ' > first-payment.sh
bash -e first-payment.sh | tee first-payment.log
grep -q 'MadeUp  *user_1  *usd  *2700  *1350' first-payment.log

echo 'STRIPE_WEBHOOK_SECRET=whsec_check' > .env
echo '{ "id": "evt_1", "type": "invoice.paid", "created": 1, "data": { "object": { "id": "in_1" } } }' > event.json
cat > stripe-inbox.config.ts <<'CONFIG'
import { createInbox, on } from "stripe-inbox";
const say = (id: string): void => console.log(`handled ${id}`);
export default createInbox({ handlers: { paid: on("invoice.paid", ({ event }) => say(event.data.object.id)) } });
CONFIG

wait_for() {
  for _ in $(seq 300); do grep -q -e "$1" log && return; sleep 0.2; done
  cat log
  exit 1
}
node_modules/.bin/stripe-inbox serve --port 0 > log 2>&1 &
server=$!
wait_for --forward-to
node_modules/.bin/stripe-inbox send event.json --to "$(sed -n 's/.*--forward-to //p' log)"
wait_for "handled in_1"
node -e 'require("stripe-inbox").createInbox()'
kill "$server"
wait "$server"
echo "The installed package works."
