import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { release } from "node:os";
import { expect, test } from "vitest";
import {
  addFile,
  bind,
  Container,
  CONTAINERS,
  describeWith,
  GPUSLICE,
  LIBRARIES,
  program,
  type Spec,
  suiteHost,
  until,
  withUserNamespace,
} from "../support/index.js";
import {
  expectRefusal,
  expectTwoGib,
  injectIntoHook,
  startLimited,
  TWO_GIB,
} from "../support/slice-checks.js";

const PRELOAD = "/etc/ld.so.preload";
const APPEND = ["sh", "-c", `echo /opt/own.so >> ${PRELOAD}`];
const LINUX_6 = Number.parseInt(release()) >= 6 ? undefined : "Linux 6.0";

function addLibrary(_: Spec, rootfs: string): void {
  addFile(rootfs, `${LIBRARIES}/libm.so.6`, "/opt/own.so");
}

async function expectNoOverwriting(container: Container): Promise<void> {
  const scripts = [
    `: > ${PRELOAD}`,
    `echo '#' | dd conv=notrunc of=${PRELOAD}`,
    `sed -i d ${PRELOAD}`,
    `rm ${PRELOAD}`,
    `chmod 0 ${PRELOAD}`,
  ];
  for (const script of scripts) {
    expect((await container.exec(["sh", "-c", script])).code, script).not.toBe(0);
  }
  await expectTwoGib(await container.client());
}

describeWith([...CONTAINERS, LINUX_6], "a slice's preload file", () => {
  const host = suiteHost();

  test("can be added to, and not overwritten", async () => {
    const container = await startLimited(host(), { edit: addLibrary });
    await container.must(APPEND);
    const client = await container.client();
    expect(await container.must(["cat", `/proc/${client.pid}/maps`])).toContain("/opt/own.so");
    await expectTwoGib(client);
    await expectNoOverwriting(container);
    expect((await container.exec(APPEND, { user: "1000" })).code).not.toBe(0);
  });

  test("can be added to by the user who owns the image's", async () => {
    const edit = (spec: Spec, rootfs: string) => {
      addLibrary(spec, rootfs);
      fs.writeFileSync(rootfs + PRELOAD, "");
      fs.chownSync(rootfs + PRELOAD, 1000, 1000);
    };
    await (await startLimited(host(), { edit })).must(APPEND, { user: "1000" });
  });

  test("can be added to in a user namespace, also after a restart", async () => {
    const edit = (spec: Spec, rootfs: string) => {
      addLibrary(spec, rootfs);
      withUserNamespace(spec, rootfs);
    };
    const container = await startLimited(host(), { edit });
    await container.must(APPEND);
    await container.remove();
    await container.start();
    await container.must(APPEND);
  });

  test("is read-only where it cannot be made append-only", async () => {
    const args = ["setpriv", "--bounding-set=-linux_immutable", GPUSLICE, "hook", "prestart"];
    const edit = (spec: Spec) => (spec.hooks.prestart = [{ path: "/usr/bin/setpriv", args }]);
    const container = await startLimited(host(), { edit });
    expect((await container.exec(APPEND)).stderr).toMatch(/Read-only/);
    await expectNoOverwriting(container);
  });
});

describeWith(CONTAINERS, "a volume at /etc, where a later hook runs ldconfig", () => {
  const host = suiteHost();

  test("is named in a refusal, whose remedy works", async () => {
    const volume = `${host().dir}/settings`;
    fs.mkdirSync(volume);
    const edit = (spec: Spec, rootfs: string) => {
      spec.mounts.push(bind(volume, "/etc/"));
      spec.hooks.createContainer = [{ path: "/sbin/ldconfig", args: ["ldconfig", "-r", rootfs] }];
    };
    await expectRefusal(
      host(),
      { edit },
      /the volume .*\/settings.* at \/etc.*install mount-points/,
    );
    expect(fs.readdirSync(volume)).toEqual([]);

    await host().must([GPUSLICE, "install", "mount-points", "--dir", volume]);
    await startLimited(host(), { edit });
    expect(fs.readdirSync(volume)).toContain("ld.so.cache");
  });
});

describeWith([...CONTAINERS, program("strace")], "a start", () => {
  const host = suiteHost();

  test("succeeds when its mount gets the ID of one that has just gone", async () => {
    const spare = `${host().dir}/spare`;
    fs.mkdirSync(spare);
    const script = `pid=$(sed 's/.*"pid":\\([0-9]*\\).*/\\1/'); echo $pid > ${spare}.pid
      for n in $(seq 30); do nsenter -t $pid -m mount --make-private -t tmpfs spare ${spare}; done`;
    const edit = (spec: Spec) => {
      injectIntoHook(spec, "mkdir,mkdirat:delay_exit=300000");
      spec.hooks.prestart?.unshift({ path: "/bin/sh", args: ["sh", "-c", script] });
    };
    const container = new Container(host(), { request: TWO_GIB, edit });
    const started = container.start();
    // The hook has read the mount table by the time it makes its mount point.
    await until("the mount point", () => fs.existsSync(`${container.bundle.rootfs}/etc/.gpuslice`));
    const pid = fs.readFileSync(`${spare}.pid`, "utf8").trim();
    execFileSync("nsenter", ["-t", pid, "-m", "umount", ...Array<string>(30).fill(spare)]);
    await started;
    await expectTwoGib(await container.client());
  });
});
