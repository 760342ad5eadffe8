// Puts PostgreSQL about 2 ms away: node delay.js <its port> --port <ours>
import { connect, createServer } from "node:net";

const [target, , port] = process.argv.slice(2).map(Number);

createServer({ noDelay: true }, (client) => {
  const database = connect({ port: target, host: "127.0.0.1", noDelay: true });
  client.on("data", (bytes) => setTimeout(() => database.write(bytes), 2));
  database.pipe(client);
  client.on("error", () => {}).on("close", () => setTimeout(() => database.destroy(), 5));
  database.on("error", () => client.destroy());
}).listen(port, "127.0.0.1");
