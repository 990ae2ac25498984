// A fake of the parts of NVIDIA's container toolkit that touch a container, in the order and at
// the stages that its source has them. It knows one GPU, the one in the host's CDI spec.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import process from "node:process";

const HOOK = "/usr/bin/nvidia-container-runtime-hook";
const readJson = (path) => JSON.parse(fs.readFileSync(path, "utf8"));
const cdi = readJson("/etc/cdi/nvidia.json").devices[0].containerEdits;
const wantsGpu = ({ process: { env } }) =>
  env.some((entry) => /^NVIDIA_VISIBLE_DEVICES=(0|all)$/.test(entry));

function readContainer() {
  const { pid, bundle } = readJson(0);
  const config = readJson(join(bundle, "config.json"));
  return { pid, config, rootfs: resolve(bundle, config.root.path) };
}

/** Legacy mode appends the prestart hook. CDI mode takes it out, and edits the config instead. */
function editConfig(args) {
  const file = join(args[args.indexOf("--bundle") + 1], "config.json");
  const config = readJson(file);
  const hooks = (config.hooks ??= {});
  const isLegacy = fs
    .readFileSync("/etc/nvidia-container-runtime/config.toml")
    .includes('"legacy"');
  hooks.prestart = (hooks.prestart ?? []).filter(({ path }) => path !== HOOK);
  if (isLegacy) {
    hooks.prestart.push({ path: HOOK, args: [basename(HOOK), "prestart"] });
  } else if (wantsGpu(config)) {
    for (const { hostPath, containerPath, options } of cdi.mounts) {
      config.mounts.push({ source: hostPath, destination: containerPath, options });
    }
    (config.linux.devices ??= []).push(...cdi.deviceNodes);
    const rules = cdi.deviceNodes.map(({ type, major, minor }) => ({
      allow: true,
      type,
      major,
      minor,
      access: "rw",
    }));
    ((config.linux.resources ??= {}).devices ??= []).push(...rules);
    (hooks.createContainer ??= []).push(...cdi.hooks.map(({ path, args }) => ({ path, args })));
    config.process.env.push("NVIDIA_VISIBLE_DEVICES=void");
  }
  fs.writeFileSync(file, JSON.stringify(config));
}

/** The legacy hook mounts files and devices that the config never names. */
function prestart() {
  const { pid, config, rootfs } = readContainer();
  if (wantsGpu(config)) mountDriver(pid, rootfs);
}

/** The helper behind that hook, which `ctr --gpus` calls itself. */
function configure(args) {
  mountDriver(args.find((arg) => arg.startsWith("--pid=")).slice("--pid=".length), args.at(-1));
}

function mountDriver(pid, rootfs) {
  const paths = [
    ...cdi.mounts.map(({ hostPath }) => hostPath),
    ...cdi.deviceNodes.map(({ path }) => path),
  ];
  const script = 'for path; do touch "$0$path" && mount --bind "$path" "$0$path" || exit; done';
  execFileSync(
    "/usr/bin/nsenter",
    [`--mount=/proc/${pid}/ns/mnt`, "sh", "-c", script, rootfs, ...paths],
    {
      env: { PATH: "/usr/bin:/bin" },
    },
  );
  const cgroup = /:devices:(.*)/.exec(fs.readFileSync(`/proc/${pid}/cgroup`, "utf8"))[1];
  for (const { major, minor } of cdi.deviceNodes) {
    fs.writeFileSync(`/sys/fs/cgroup/devices${cgroup}/devices.allow`, `c ${major}:${minor} rw`);
  }
  linkLibraries(join(`/proc/${pid}/root`, rootfs));
}

/** What the toolkit leaves to ldconfig. */
function linkLibraries(rootfs) {
  for (const { containerPath } of cdi.mounts.filter(({ hostPath }) => hostPath.includes(".so."))) {
    const link = join(
      rootfs,
      dirname(containerPath),
      basename(containerPath).replace(/\.so\..*/, ".so.1"),
    );
    if (!fs.existsSync(link)) fs.symlinkSync(basename(containerPath), link);
  }
}

const [step, ...args] = process.argv.slice(2);
if (step === "edit-config") editConfig(args);
else if (step === "prestart") prestart();
else if (step === "update-ldcache") linkLibraries(readContainer().rootfs);
else configure(args);
