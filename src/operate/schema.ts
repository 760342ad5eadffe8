export { dropSchema, migrate, migrationSql, schemaVersion } from "../store/migrate.js";
export { serverFacts } from "../store/reports/health.js";
export { migrations } from "../store/schema/migrations.js";
