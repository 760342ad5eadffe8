import { setTimeout as sleep } from "node:timers/promises";
import { freePort, waitForPort } from "../../scripts/postgres.js";
import { afterwards, node, until } from "../support/stage.js";

/** One process for each database URL, behind a supervisor that restarts them and a least-connections balancer. */
export class Fleet {
  members = [];
  /** The version that the next process to start is given. */
  version = 0;
  /** The spans of time in which every process was down or frozen. */
  deserted = [];
  #stopped = false;
  #downtime;

  async start(args, urls, envOf) {
    for (const url of urls) {
      const member = { port: await freePort(), requests: 0, up: false, frozen: false };
      this.members.push(member);
      member.supervised = this.#supervise(member, args, () => envOf(url));
    }
    afterwards(() => this.stop("SIGKILL"));
    await this.allUp();
    void this.#watch();
  }

  able() {
    return this.members.filter(({ up, frozen }) => up && !frozen);
  }

  allUp() {
    return until("the processes to start", () => this.members.every(({ up }) => up));
  }

  /** Replaces every process. */
  async deploy(version) {
    await this.allUp();
    this.version = version;
    await this.#killAll("SIGTERM");
    await this.allUp();
  }

  /** Kills every process, and starts none until `work` is done. */
  async whileDown(work) {
    await this.allUp();
    await (this.#downtime = this.#killAll("SIGKILL").then(work));
    await this.allUp();
  }

  allThawed() {
    return until("the last frozen process to thaw", () => !this.members.some(({ frozen }) => frozen));
  }

  async balance(send) {
    const up = this.members.filter((member) => member.up);
    if (up.length === 0) return 0;
    const member = up.reduce((best, next) => (next.requests < best.requests ? next : best));
    member.requests++;
    return send(member.port).finally(() => member.requests--);
  }

  async stop(signal) {
    this.#stopped = true;
    await Promise.all(this.members.map(({ process, supervised }) => process.kill(signal).then(() => supervised)));
  }

  async #watch() {
    while (!this.#stopped) {
      const from = Date.now();
      const isDeserted = this.able().length === 0;
      await sleep(50);
      if (isDeserted) this.deserted.push({ from, until: Date.now() });
    }
  }

  #killAll(signal) {
    return Promise.all(
      this.members.map(async (member) => {
        await member.process.kill(signal);
        member.up = false;
      }),
    );
  }

  async #supervise(member, args, env) {
    while (!this.#stopped) {
      const process = (member.process = node([...args, "--port", String(member.port)], env()));
      let exited = false;
      waitForPort(member.port).then(
        () => (member.up ||= !exited),
        () => {},
      );
      await process.exited;
      exited = true;
      member.up = false;
      await sleep(200);
      await this.#downtime?.catch(() => {});
    }
  }
}
