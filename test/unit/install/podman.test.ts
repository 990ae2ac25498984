import { expect, test } from "vitest";
import { podman } from "../../../hook/install/podman.js";
import { fakeHost, wrapperOf } from "./fake-host.js";

const SETTINGS = "/etc/containers/containers.conf";

test.each([
  [{}, "/usr/share/containers/oci/hooks.d"],
  [{ [SETTINGS]: '[engine]\nhooks_dir = ["/a", "/b"]\n' }, "/b"],
  [
    {
      [SETTINGS]: '[engine]\nhooks_dir = ["/a"]\n',
      [`${SETTINGS}.d/10-site.conf`]: '[engine]\nhooks_dir = ["/c", {append = true}]\n',
      [`${SETTINGS}.d/20-other.conf`]: "[engine]\n",
      [`${SETTINGS}.d/30-old.conf.bak`]: '[engine]\nhooks_dir = ["/d"]\n',
    },
    "/c",
  ],
])("the hook goes where Podman looks (%#)", (settings, directory) => {
  const { files, run } = fakeHost({ ...settings });
  const path = `${directory}/zz-gpuslice.json`;
  run(podman.install);
  expect(JSON.parse(files[path])).toMatchObject({
    hook: { path: wrapperOf("podman") },
    stages: ["precreate"],
  });
  run(podman.uninstall);
  expect(files[path]).toBeUndefined();
});

test("an empty list of hook directories is refused", () => {
  const { run } = fakeHost({ [SETTINGS]: "[engine]\nhooks_dir = []\n" });
  expect(() => run(podman.install)).toThrow(/hooks_dir is empty/);
});

test("--file replaces and removes no file but our own", () => {
  const [ours, theirs] = ["/hooks/slice.json", "[engine]\n"];
  const { files, run } = fakeHost({ [SETTINGS]: theirs });
  for (const step of [podman.install, podman.uninstall]) {
    expect(() => run(step, { file: SETTINGS })).toThrow(/not gpuslice's hook file/);
  }
  for (const step of [podman.install, podman.install, podman.uninstall]) run(step, { file: ours });
  expect([files[SETTINGS], files[ours]]).toEqual([theirs, undefined]);
});
