// A day of ordinary payments for the dashboard to show. They are really delivered, and then backdated.
import { sql, stripe, until } from "./stage.js";

const NAMES = ["ada", "bruno", "chiara", "dev", "emeka", "freya", "goran"];
const PAYMENTS = 300;

export async function sampleDay() {
  for (let n = 0; n < PAYMENTS; n++) {
    const name = NAMES[n % NAMES.length];
    const fields = {
      customer: `cus_${name}`,
      receipt_email: `${name}@example.com`,
      amount: 900 + ((n * 700) % 8000),
      currency: "usd",
    };
    stripe.create("charge", { id: `ch_sample${n}`, status: "succeeded", ...fields }, { event: "charge.succeeded" });
  }
  await stripe.deliver({ delayMs: 100 });
  await until(`(select sum(count) >= ${PAYMENTS} from stripe_inbox._counts where outcome = 'stored')`);
  await sql(`
    with moved as (
      update stripe_inbox._events e set received_at = at, created_at = at
      from (select seq, now() - interval '1 hour' * (1 + 22 * (x + sin(2 * pi() * x) / 9)) as at
            from (select seq, (hashtext(id) & 1023) / 1024.0 as x from stripe_inbox._events where object_id like 'ch_sample%') spread) times
      where e.seq = times.seq returning at
    )
    insert into stripe_inbox._counts as c
    select false, hour, '', 'stored', sum(count) from (
      select date_trunc('hour', at, 'UTC') as hour, 1 as count from moved union all select date_trunc('hour', now(), 'UTC'), -${PAYMENTS}) changes
    group by hour
    on conflict (livemode, hour, handler, outcome) do update set count = greatest(0, c.count + excluded.count)`);
}
