export const FAILURE_FUNCTIONS = String.raw`
-- Errors that differ only in ids and numbers belong together. A number such as 404 or 503 is kept: it may be the cause.
create or replace function stripe_inbox.error_group(p_error text) returns text language sql immutable as $$
  select md5(regexp_replace(left(coalesce(p_error, ''), 500),
    '(?<![\w.+-])(?![45]\d\d(?![\w@/-]|\.\w))[\w.+-]*[\d@][\w.@-]*|[a-z]+_\w{14,}|(?<=/)\d+|\d+(?=/)', '#', 'g'))
$$;
`;
