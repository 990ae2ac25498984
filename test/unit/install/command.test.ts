import { spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { GPUSLICE } from "../../support/paths.js";

const ORIGINAL = '{\n  "debug": true\n}\n';

let dir, file;

// --no-default keeps these away from the config of NVIDIA's toolkit, if this machine has one.
function install(...args) {
  const where = ["--file", file, "--prefix", join(dir, "lib"), "--runtime", "/bin/echo"];
  const command = [GPUSLICE, "install", "docker", "--no-default", ...where, ...args];
  return spawnSync("sh", ["-c", 'umask 077; exec "$@"', "sh", ...command], { encoding: "utf8" });
}

beforeEach(() => {
  dir = fs.mkdtempSync(join(tmpdir(), "gpuslice-install-"));
  file = join(dir, "daemon.json");
  fs.writeFileSync(file, ORIGINAL, { mode: 0o640 });
});
afterEach(() => fs.rmSync(dir, { recursive: true }));

test("--dry-run shows the diff and writes nothing", () => {
  const { stdout, status } = install("--dry-run");
  expect(status).toBe(0);
  expect(stdout).toContain(`--- ${file}\n+++ ${file}\n`);
  expect(stdout).toContain('+    "gpuslice": {\n');
  expect(fs.readdirSync(dir)).toEqual(["daemon.json"]);
  expect(fs.readFileSync(file, "utf8")).toBe(ORIGINAL);
});

test("replaces by rename, keeps the mode and a backup, and can run twice", () => {
  const before = fs.statSync(file);
  expect(install().stdout).toContain("systemctl reload docker");
  expect(fs.statSync(file).ino).not.toBe(before.ino);
  expect(fs.statSync(file).mode).toBe(before.mode);
  expect(install().stdout).toBe("Nothing to change.\n");
  expect(fs.readFileSync(`${file}.before-gpuslice`, "utf8")).toBe(ORIGINAL);
  expect(fs.readdirSync(dir)).toEqual(["daemon.json", "daemon.json.before-gpuslice", "lib"]);
});

test("the runtime that Docker is given works, for any user", () => {
  install();
  const { path } = JSON.parse(fs.readFileSync(file, "utf8")).runtimes.gpuslice;
  expect(spawnSync(path, ["state", "id"], { encoding: "utf8" }).stdout).toBe("state id\n");
  for (const name of fs.readdirSync(join(dir, "lib"), { recursive: true })) {
    expect(fs.statSync(join(dir, "lib", name)).mode & 0o066, name).toBe(0o044);
  }
});

test("a config that is a link stays one", () => {
  fs.renameSync(file, join(dir, "real.json"));
  fs.symlinkSync("real.json", file);
  install();
  expect(fs.readlinkSync(file)).toBe("real.json");
  expect(fs.readFileSync(file, "utf8")).toContain("gpuslice");
});

test.each([
  ["broken JSON", Buffer.from('{\n  "debug" true\n}')],
  ["Latin-1", Buffer.from('{\n  "labels": ["caf\xe9"]\n}', "latin1")],
])("%s is left alone, with the line at fault", (_, bytes) => {
  fs.writeFileSync(file, bytes);
  const { status, stderr } = install();
  expect(status).toBe(2);
  expect(stderr).toContain(`${file}, line 2:`);
  expect(fs.readFileSync(file)).toEqual(bytes);
  expect(fs.readdirSync(dir)).toEqual(["daemon.json"]);
});

test("the config is not touched if the programs cannot be written", () => {
  fs.writeFileSync(join(dir, "lib"), "");
  expect(install().stderr).toMatch(/cannot write .*--prefix/);
  expect(fs.readFileSync(file, "utf8")).toBe(ORIGINAL);
});
