export const FAILURE_FUNCTIONS = String.raw`
-- Errors that differ only in ids and numbers belong together. What may be the cause is kept: a number such as 404 or
-- 503 and, wherever in the text they stand, an SQLSTATE and the name of a constraint, a table or a column.
create or replace function stripe_inbox.error_group(p_error text) returns text language sql immutable as $$
  select md5(regexp_replace(left(coalesce(p_error, ''), 500),
      '(?<![\w.+-])(?![45]\d\d(?![\w@/-]|\.\w))[\w.+-]*[\d@][\w.@-]*|[a-z]+_[A-Za-z]{14,}\M|(?<=/)\d+|\d+(?=/)',
      '#', 'g')
    || array(select regexp_matches(p_error,
      '(?:constraint|relation|index|column) ["''\x60]\w+|(?:sqlstate|code|error)\W{1,4}\w{3}\d\d\M|^\w{3}\d\d:',
      'gi'))::text)
$$;
`;
