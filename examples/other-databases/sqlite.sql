create table ledger (id text primary key, user_id text not null, amount integer not null);
