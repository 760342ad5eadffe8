create table users (
  id text primary key,
  prices jsonb not null default '[]',
  seats integer not null default 0,
  stripe_sequence bigint not null default 0
);
create table stripe_messages (id text primary key);
create table orders (
  payment_id text not null,
  user_id text not null,
  currency text not null,
  amount bigint not null,
  total bigint not null,
  credits bigint not null,
  returned bigint not null default 0
);
create index on orders (payment_id);
