-- Stripe's ids are case-sensitive, and MySQL's default collation is not.
create table ledger (
  id varchar(255) collate utf8mb4_bin primary key,
  user_id varchar(255) not null,
  amount bigint not null
) charset utf8mb4;
