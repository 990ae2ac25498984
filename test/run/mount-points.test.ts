import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { describeWith, GPUSLICE, HOST, LIBRARIES, program, testHost } from "../support/index.js";
import { expectTwoGib, findingOf, gpusliceAsUser } from "../support/slice-checks.js";

const RUN = [GPUSLICE, "run", "--memory=2g", "--"];
const INSTALL = [GPUSLICE, "install", "mount-points"];
const UNINSTALL = [GPUSLICE, "uninstall", "mount-points"];

describeWith([...HOST, program("useradd"), program("dpkg-deb")], "mount points in /etc", () => {
  test("let a command run ldconfig, add a user and install a library", async () => {
    const host = await testHost();
    // As `install mount-points` does, or a configuration manager might.
    await host.must(["bash", "-c", "mkdir /etc/.gpuslice; touch /etc/ld{,-nix}.so.preload"]);
    const control =
      "Package: libown\nVersion: 1\nArchitecture: all\nMaintainer: own\nDescription: own\n";
    host.write("/var/tmp/own/DEBIAN/control", control);
    host.write("/var/tmp/own/DEBIAN/postinst", "#!/bin/sh\nldconfig\n", 0o755);
    host.write("/var/tmp/own/etc/own.conf", "own\n");
    const library = `/var/tmp/own${LIBRARIES}`;
    const build = `mkdir -p ${library}; cc -shared -xc /dev/null -o ${library}/libown.so.1
      dpkg-deb --build /var/tmp/own`;
    await host.must(["sh", "-ec", build]);

    const script = "ldconfig; useradd inside; dpkg -i /var/tmp/own.deb >/dev/null; exec $0";
    await expectTwoGib(await host.client({}, [...RUN, "sh", "-ec", script]));
    expect(await host.must(["sh", "-ec", "id inside; ldconfig -p; cat /etc/own.conf"])).toContain(
      "libown.so.1",
    );
    expect(readFileSync(host.path("/etc/ld.so.preload"), "utf8")).toBe("");
  });

  test("let a command see what the host adds or replaces later", async () => {
    const host = await testHost();
    await host.must(INSTALL);
    const client = await host.client({}, RUN);
    const replace = "echo '# new' > /etc/resolv.new; mv /etc/resolv.new /etc/resolv.conf";
    await host.must(["sh", "-ec", `useradd later; ldconfig; ${replace}`]);
    const inside = ["nsenter", `--mount=/proc/${client.hostPid}/ns/mnt`];
    const look = ["sh", "-ec", "id later; cat /etc/resolv.conf; stat -c %i /etc/ld.so.cache"];
    expect(await host.must([...inside, ...look])).toBe(await host.must(look));
    await expectTwoGib(await host.client({}, inside));
  });

  test("are removed only when no slice uses them, and only if empty", async () => {
    const host = await testHost();
    host.write("/etc/ld.so.preload", "libm.so.6\n");
    await host.client({}, RUN); // has a mirror, and so is not in the way
    expect(await host.must([...INSTALL, "--dry-run"])).toMatch(/^Would create \/etc\/\.gpuslice\n/);
    expect((await host.run([...RUN, ...INSTALL])).stderr).toMatch(/run it outside any slice/);
    const asUser = [...(await gpusliceAsUser(host)), ...INSTALL.slice(1)];
    expect((await host.run(asUser)).stderr).toMatch(/use sudo/);
    await host.must(INSTALL);
    expect(await host.must(INSTALL)).toBe("Nothing to change.\n");

    const client = await host.client({}, RUN);
    expect((await host.run(UNINSTALL)).stderr).toContain(`process ${client.hostPid} is in a slice`);
    await expectTwoGib(client);
    await host.must(UNINSTALL);
    expect(existsSync(host.path("/etc/.gpuslice"))).toBe(false);
    expect(readFileSync(host.path("/etc/ld.so.preload"), "utf8")).toBe("libm.so.6\n");
  });

  test("are explained by the doctor, which warns if one goes missing", async () => {
    const host = await testHost();
    const advice = expect.stringContaining("gpuslice install mount-points") as string;
    expect(await findingOf(host, "mount points")).toMatchObject({ status: "ok", detail: advice });
    await host.must(INSTALL);
    expect(await findingOf(host, "mount points")).toMatchObject({
      status: "ok",
      detail: "`run` and Slurm jobs see the host's own /etc",
    });
    await host.must(["rm", "/etc/ld.so.preload"]);
    expect(await findingOf(host, "mount points")).toMatchObject({ status: "warn", remedy: advice });
    await expectTwoGib(await host.client({}, RUN));
  });
});
