import { startPostgres } from "../../scripts/postgres.js";

export default async function setup({ provide }) {
  const postgres = await startPostgres({ fsync: "off" });
  provide("postgresUrl", postgres.url);
  return postgres.remove;
}
