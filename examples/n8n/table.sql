-- One row for each payment, movement of money, subscriber or event: the n8n execution that took it, and how that ended.
create table n8n_work (
  livemode boolean not null,
  key text not null,
  sequence bigint not null default 0,
  execution text,
  state text not null check (state in ('running', 'done', 'failed')),
  claimed_at timestamptz not null default now(),
  primary key (livemode, key)
);
