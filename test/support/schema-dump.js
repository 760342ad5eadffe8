/** The whole schema as SQL, from the catalog. `sql` resolves to rows. */
export async function dumpSchema(sql) {
  const rows = await sql(`
    with relations as (select * from pg_class where relnamespace = 'stripe_inbox'::regnamespace)
    select 1, relname::text, format(E'CREATE TABLE %s (\\n  %s\\n);', oid::regclass, array_to_string(array(
        select concat_ws(' ', attname, format_type(atttypid, atttypmod), case when attcollation = 950 then 'COLLATE "C"' end,
          case when attnotnull then 'NOT NULL' end, case when attidentity <> '' then 'GENERATED ALWAYS AS IDENTITY' end,
          'DEFAULT ' || (select pg_get_expr(adbin, adrelid) from pg_attrdef where adrelid = attrelid and adnum = attnum))
        from pg_attribute where attrelid = r.oid and attnum > 0 and not attisdropped order by attnum
      ) || array(
        select 'CONSTRAINT ' || conname || ' ' || pg_get_constraintdef(oid) from pg_constraint where conrelid = r.oid and contype <> 'n' order by conname
      ), E',\\n  ')) || coalesce((
        select string_agg(E'\\n' || pg_get_indexdef(indexrelid) || ';', '' order by indexrelid::regclass::text collate "C") from pg_index
        where indrelid = r.oid and not exists (select from pg_constraint where conindid = indexrelid)), '') as text
    from relations r where relkind = 'r'
    union all
    select 2, relname, format(E'CREATE VIEW %s AS\\n%s', oid::regclass, pg_get_viewdef(oid, true)) from relations where relkind = 'v'
    union all
    select 3, proname, rtrim(pg_get_functiondef(oid), E'\\n') || ';' from pg_proc where pronamespace = 'stripe_inbox'::regnamespace
    order by 1, 2`);
  return `${rows.map((row) => row.text).join("\n\n")}\n`;
}
