// A developer's own settings must not reach the inboxes under test.
for (const name of Object.keys(process.env))
  if (/^(STRIPE_|DATABASE_URL$|POSTGRES_URL$|SUPABASE_DB_URL$|CRON_SECRET$)/.test(name)) delete process.env[name];
