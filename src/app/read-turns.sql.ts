import type { Database } from "../db/database.js";

export const READ_TURN_FUNCTIONS = `
-- Takes the next turn to read from Stripe, unless that is more than p_ahead away. Returns the ms to wait, or 0.
create or replace function stripe_inbox.take_read_turn(
  p_livemode boolean, p_name text, p_turn interval, p_ahead interval)
returns float8 language plpgsql as $$
begin
  set local synchronous_commit = off;
  insert into stripe_inbox._read_turns as t (livemode, name, next_at)
  values (p_livemode, p_name, clock_timestamp() + p_turn)
  on conflict (livemode, name) do update
    set next_at = least(greatest(t.next_at, clock_timestamp()), clock_timestamp() + p_ahead) + p_turn
    -- A turn far in the future comes from a clock that has been set back.
    where t.next_at <= clock_timestamp() + p_ahead or t.next_at > clock_timestamp() + p_ahead + 100 * p_turn;
  if found then return 0; end if;
  return (select greatest(1, 1000 * extract(epoch from next_at - clock_timestamp() - p_ahead))
    from stripe_inbox._read_turns where livemode = p_livemode and name = p_name);
end $$;
`;

export async function takeReadTurn(db: Database, name: string, turnMs: number, aheadMs: number): Promise<number> {
  const { ms } = await db.one<{ ms: number }>(
    "select stripe_inbox.take_read_turn($1, $2, $3 * interval '1 ms', $4 * interval '1 ms') as ms",
    [db.livemode, name, turnMs, aheadMs],
  );
  return ms;
}
