// Carries out a Dockerfile with no container engine. Each stage is a folder that stands for its root, and this
// machine's Node stands for the base image. What it cannot do as Docker would, it refuses.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, mkdtempSync, readFileSync, statSync } from "node:fs";
import { basename, delimiter, join, posix, relative } from "node:path";
import { promisify } from "node:util";

const linesOf = (text) => text.split("\n").filter((line) => line.trim() && !line.trim().startsWith("#"));

/** What Docker would send to the build. As there, the last line that matches a path decides. */
function copyContext(source, target) {
  const rules = linesOf(readFileSync(join(source, ".dockerignore"), "utf8")).map((line) => {
    const [, kept, name] = /^(!?)(\*|\.?\w[\w.-]*)$/.exec(line) ?? assert.fail(`Unknown pattern: ${line}`);
    return { kept: Boolean(kept), name };
  });
  const filter = (path) => {
    const [top] = relative(source, path).split("/");
    return !top || (rules.findLast(({ name }) => name === "*" || name === top)?.kept ?? true);
  };
  cpSync(source, target, { recursive: true, filter });
}

/** Builds the Dockerfile of `source` inside `parent`, and resolves to its last stage. */
export async function buildImage(source, parent) {
  const context = join(parent, "context");
  copyContext(source, context);
  const stages = new Map();
  let stage;

  const instructions = {
    FROM(text) {
      const [, name] = /^node:\d+-slim(?: AS (\w+))?$/.exec(text) ?? assert.fail(`Unknown base image: ${text}`);
      const root = mkdtempSync(join(parent, "stage-"));
      chmodSync(root, 0o755);
      const bin = join(root, "usr/local/bin");
      cpSync(process.execPath, join(bin, "node"));
      stages.set(name, (stage = { root, bin, workdir: "/", uid: 0, gid: 0 }));
    },
    WORKDIR(path) {
      stage.workdir = posix.resolve(stage.workdir, path);
      mkdirSync(join(stage.root, stage.workdir), { recursive: true });
    },
    COPY(text) {
      const [, from, paths] = /^(?:--from=(\w+) )?([\w./][\w./ -]*)$/.exec(text) ?? assert.fail(`Unknown: ${text}`);
      const names = paths.split(" ");
      const target = join(stage.root, posix.resolve(stage.workdir, names.pop()));
      for (const name of names) {
        const path = join(from ? stages.get(from).root : context, name);
        const intoFolder = statSync(path).isFile() && /(\/| \.)$/.test(paths);
        cpSync(path, intoFolder ? join(target, basename(name)) : target, { recursive: true, verbatimSymlinks: true });
      }
    },
    async RUN(command) {
      assert.doesNotMatch(command, /(^|[\s=>"'])[/~]/, "An absolute path would be one of this machine.");
      // The checkout's own programs must not help the build.
      const programs = process.env.PATH.split(delimiter).filter((folder) => !folder.includes("node_modules"));
      const env = { ...process.env, NODE_ENV: undefined, npm_config_prefer_offline: "true" };
      await promisify(execFile)("sh", ["-c", command], {
        cwd: join(stage.root, stage.workdir),
        env: { ...env, PATH: [stage.bin, ...programs].join(delimiter) },
      });
    },
    USER(text) {
      assert.match(text, /^\d+:\d+$/);
      [stage.uid, stage.gid] = text.split(":").map(Number);
    },
    EXPOSE: (port) => (stage.port = port),
    HEALTHCHECK: (text) => (stage.healthcheck = JSON.parse(text.replace(/^(--[\w-]+=\w+\s+)*CMD /, ""))),
    // Only the form with a list: a shell would not pass SIGTERM on.
    ENTRYPOINT: (text) => (stage.entrypoint = JSON.parse(text)),
    CMD: (text) => (stage.cmd = JSON.parse(text)),
  };

  const steps = linesOf(readFileSync(join(source, "Dockerfile"), "utf8").replaceAll("\\\n", "")).map((line) => {
    const [name] = line.split(" ");
    assert(Object.hasOwn(instructions, name), `Unknown instruction: ${line}`);
    return () => instructions[name](line.slice(name.length).trim());
  });
  for (const step of steps) await step();
  return stage;
}
