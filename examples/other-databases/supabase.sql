create table ledger (id text primary key, user_id text not null, amount bigint not null);
alter table ledger enable row level security;
