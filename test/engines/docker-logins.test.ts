// However a process gets into a container, it is under the container's one budget.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import {
  addFile,
  CONTEXT_BYTES,
  describeWith,
  GiB,
  LIBRARIES,
  librariesOf,
  makeRootfs,
  OUT_OF_MEMORY,
  program,
  suiteHost,
  until,
} from "../support/index.js";
import { started } from "./checks.js";
import { Docker, dockerNeeds } from "./docker.js";
import { clientIn, makeImage, unpacked } from "./engine.js";

const LOGINS = unpacked("logins");
const LOGIN_IMAGE = "localhost/logins:latest";
const SSH = ["ssh", "-q", "-i", "/etc/ssh/key", "-o", "StrictHostKeyChecking=no", "user@127.0.0.1"];

const FILES = {
  "etc/passwd":
    "root:x:0:0::/root:/bin/sh\nuser:*:1000:1000::/:/bin/sh\nsshd:*:100:100::/:/bin/false\n",
  "etc/ssh/sshd_config":
    "HostKey /etc/ssh/key\nAuthorizedKeysFile /etc/ssh/key.pub\nStrictModes no\n",
  "etc/sudoers": "Defaults !fqdn\nuser ALL=(ALL) NOPASSWD: ALL\n",
  "etc/pam.d/other": ["auth", "account", "session"]
    .map((kind) => `${kind} required pam_permit.so\n`)
    .join(""),
};

function addProgram(rootfs, source, target = source) {
  addFile(rootfs, source, target);
  for (const library of librariesOf(source)) addFile(rootfs, library);
}

function loginRootfs(rootfs) {
  makeRootfs(rootfs);
  const sudo = ["bin/sudo", "libexec/sudo/sudoers.so", "libexec/sudo/libsudo_util.so.0"];
  for (const path of ["sbin/sshd", ...sudo])
    addProgram(rootfs, join(LOGINS, "usr", path), `/usr/${path}`);
  addProgram(rootfs, "/usr/bin/ssh");
  addProgram(rootfs, join(LIBRARIES, "security/pam_permit.so"));
  fs.chmodSync(join(rootfs, "usr/bin/sudo"), 0o4755);

  for (const folder of ["etc/ssh", "etc/pam.d", "run/sshd"])
    fs.mkdirSync(join(rootfs, folder), { recursive: true });
  for (const [path, text] of Object.entries(FILES)) fs.writeFileSync(join(rootfs, path), text);
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", join(rootfs, "etc/ssh/key")]);
  return rootfs;
}

describeWith(
  [...dockerNeeds(), program(LOGINS), program("/usr/bin/ssh")],
  "ways into a container",
  () => {
    const host = suiteHost();
    let engine;
    beforeAll(async () => {
      const docker = await Docker.start(host());
      await docker.install();
      await docker.must("load", "--input", makeImage(host(), loginRootfs, LOGIN_IMAGE));
      engine = docker.engine({ image: LOGIN_IMAGE });
    });

    test.each([
      ["ssh", SSH],
      ["sudo, after ssh", [...SSH, "sudo"]],
      ["env -i", ["env", "-i"]],
      [
        "a larger limit and its own libraries in the environment",
        ["env", "GPUSLICE_MEMORY=80g", "LD_PRELOAD=libm.so.6", `LD_LIBRARY_PATH=${LIBRARIES}`],
      ],
    ])("%s", async (_, way) => {
      const name = await started(engine, { request: { memory: "4g" } });
      const inside = (...command) => host().run([...engine.exec(name), ...command]);
      expect(await inside("/usr/sbin/sshd")).toMatchObject({ code: 0, stderr: "" });
      await until("sshd to listen", async () => (await inside(...SSH, "true")).code === 0);

      const first = await clientIn(engine, name);
      await first.must("context", "alloc 2g");
      const second = await clientIn(engine, name, ...way);
      await second.must("context");
      expect((await second.ask("alloc 2g")).status).toBe(OUT_OF_MEMORY);

      expect((await first.must("nvml-memory")).used).toBe(2 * GiB + 2 * CONTEXT_BYTES);
      const { stdout } = await inside(
        "nvidia-smi",
        "--query-compute-apps=pid",
        "--format=csv,noheader",
      );
      expect(stdout.trim().split("\n").map(Number).sort()).toEqual([first.pid, second.pid].sort());
      expect((await second.end()).stderr).toBe("");
      await first.end();
    });
  },
);
