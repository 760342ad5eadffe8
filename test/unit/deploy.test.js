import { readFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { parse } from "yaml";
import { loadEnv } from "../../src/cli/environment.js";

const read = (path) => readFileSync(path, "utf8");
const { services, volumes } = parse(read("deploy/compose.yaml"));
const { inbox, postgres } = services;

test("the Compose file's inbox waits for its database, which is durable, private and has no default password", () => {
  const { hostname, username, password, pathname } = new URL(inbox.environment.DATABASE_URL);
  expect(services[hostname]).toBe(postgres);
  expect(inbox.depends_on[hostname].condition).toBe("service_healthy");
  expect(postgres.healthcheck.test).toContain("pg_isready");
  // PostgreSQL's image names the database after the user.
  expect([username, pathname.slice(1), password]).toEqual([...Array(2).fill(postgres.environment.POSTGRES_USER), ""]);
  expect(inbox.environment.PGPASSWORD).toBe(postgres.environment.POSTGRES_PASSWORD);
  expect(inbox.environment.PGPASSWORD).toMatch(/^\$\{\w+:\?/);
  expect(postgres.ports).toBeUndefined();
  expect(postgres.volumes).toEqual([`${Object.keys(volumes)[0]}:/var/lib/postgresql/data`]);
  expect(inbox.ports[0].split(":").at(-1)).toBe(/^EXPOSE (\d+)$/m.exec(read("Dockerfile"))[1]);
});

test("the command knows each variable of the Compose file and of its guide", () => {
  const guide = read("deploy/README.md");
  const names = new Set([...Object.keys(inbox.environment), ...guide.match(/\b[A-Z]+(_[A-Z]+)+\b/g)]);
  const general = ["DATABASE_URL", "PGPASSWORD", "POSTGRES_PASSWORD", "STRIPE_SECRET_KEY", "STRIPE_WEBHOOK_SECRET"];
  expect([...names].filter((name) => !name.startsWith("STRIPE_INBOX_")).sort()).toEqual(general);

  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => (write.mockRestore(), vi.unstubAllEnvs()));
  for (const name of [...names, "STRIPE_INBOX_UNKNOWN"]) vi.stubEnv(name, "1");
  loadEnv();
  expect(write.mock.calls).toEqual([[expect.stringContaining("STRIPE_INBOX_UNKNOWN is no setting")]]);
});
