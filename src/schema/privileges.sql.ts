/**
 * The statements that decide who can use these tables and views, for the body of a `do` block.
 *
 * A schema that is shared with the application may grant every new table to other roles, as Supabase's `public` does
 * to its anonymous one. Those grants are taken back. A role that a person has given the inbox's tables keeps them,
 * and gets the new ones too.
 */
export function privilegesSql(relations: string[]): string {
  return `
declare
  v_schema oid := (select relnamespace from pg_class where oid = 'stripe_inbox._events'::regclass);
  v_ours oid[] := array(
    select oid from pg_class where relnamespace = v_schema and relkind in ('r', 'v') and relname = any (array[
      ${relations.map((name) => `'${name}'`).join(",\n      ")}]));
  v_granted_before boolean := exists (select from stripe_inbox._migrations where revision > 0);
  v_statement text;
begin
  for v_statement in
    select distinct format('revoke all on %s from %s', c.oid::regclass,
      case when a.grantee = 0 then 'public' else a.grantee::regrole::text end)
    from pg_class c, aclexplode(c.relacl) a
    where (c.oid = any (v_ours)
        or c.oid in (select objid from pg_depend where refobjid = any (v_ours) and deptype = 'i'))
      and a.grantee <> c.relowner
      and a.grantee in (
        select (aclexplode(defaclacl)).grantee from pg_default_acl where defaclnamespace in (0, v_schema))
      and (v_schema = to_regnamespace('public') or exists (
        select from pg_class where relnamespace = v_schema and relkind in ('r', 'v') and oid <> all (v_ours)))
      and not (v_granted_before and a.grantee in (
        select (aclexplode(relacl)).grantee from pg_class where oid = 'stripe_inbox._events'::regclass))
  loop execute v_statement; end loop;

  for v_statement in
    select format('grant select, insert, update, delete on %s to %s', relation::regclass, a.grantee::regrole)
    from pg_class c, aclexplode(c.relacl) a, unnest(v_ours) as relation
    where c.oid = 'stripe_inbox._events'::regclass and a.privilege_type = 'INSERT'
      and a.grantee not in (0, c.relowner)
  loop execute v_statement; end loop;
end;`;
}
