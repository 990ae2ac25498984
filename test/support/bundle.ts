/** OCI bundles with the built executable as their hook. */
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Machine } from "./machine.js";
import { GPUSLICE } from "./paths.js";
import { makeRootfs } from "./rootfs.js";

export type Mount = { destination: string; type: string; source: string; options?: string[] };
export type Hook = { path: string; args?: string[]; env?: string[] };

export type Spec = {
  ociVersion: string;
  root: { path: string; readonly?: boolean };
  process: {
    args: string[];
    env: string[];
    cwd: string;
    user: { uid: number; gid: number };
    [key: string]: unknown;
  };
  mounts: Mount[];
  annotations: Record<string, string>;
  hooks: Record<string, Hook[]>;
  linux: {
    cgroupsPath: string;
    namespaces: { type: string; path?: string }[];
    devices: { path: string; type: string; major: number; minor: number; fileMode: number }[];
    [key: string]: unknown;
  };
};

export type BundleOptions = Readonly<{
  /** Random by default. It names a cgroup, so it must be unique on the real machine. */
  id?: string;
  /** Without the prefix: `{ memory: "2g" }` becomes the annotation `gpuslice.memory`. */
  request?: Readonly<Record<string, string>>;
  annotations?: Readonly<Record<string, string>>;
  env?: Readonly<Record<string, string>>;
  /** Indexes on the host; [0] by default. */
  gpus?: readonly number[];
  /** The main process. By default, one that sleeps and never touches a GPU. */
  args?: readonly string[];
  /** The hook's program, if not the executable under test. */
  executable?: string;
  /** The hook's --config. */
  config?: string;
  /** False leaves the hooks out. */
  hooks?: boolean;
  /** False leaves libcuda, libnvidia-ml and nvidia-smi out of the rootfs. */
  driverFiles?: boolean;
  /** Changes the spec or the files, after all other options have been applied. */
  edit?: (spec: Spec, rootfs: string) => void;
}>;

export type Bundle = Readonly<{ id: string; dir: string; rootfs: string; spec: Spec }>;

export function bind(source: string, destination = source, ...options: string[]): Mount {
  return { destination, type: "bind", source, options: ["rbind", ...options] };
}

function hooksFor({ executable = GPUSLICE, config, hooks = true }: BundleOptions): Spec["hooks"] {
  const call = ["gpuslice", ...(config ? ["--config", config] : []), "hook"];
  const at = (stage: string): Hook[] => [{ path: executable, args: [...call, stage], env: [] }];
  return hooks ? { prestart: at("prestart"), poststop: at("poststop") } : {};
}

/** Allows a GPU's node in the device cgroup, or with no minor number all of them. */
export function gpuRule(minor?: number) {
  return { allow: true, type: "c", major: 195, minor, access: "rwm" };
}

function specFor(id: string, minors: readonly number[], options: BundleOptions): Spec {
  const request = Object.entries(options.request ?? {}).map(
    ([key, value]) => [`gpuslice.${key}`, value] as const,
  );
  const shared = minors.length > 0 ? ["/dev/nvidiactl", "/dev/nvidia-uvm"] : [];
  return {
    ociVersion: "1.0.2",
    root: { path: "rootfs" },
    process: {
      args: [...(options.args ?? ["gpu-client", "hold"])],
      env: Object.entries({ PATH: "/usr/bin", ...options.env }).map((pair) => pair.join("=")),
      cwd: "/",
      user: { uid: 0, gid: 0 },
    },
    mounts: [
      { destination: "/proc", type: "proc", source: "proc" },
      { destination: "/dev", type: "tmpfs", source: "tmpfs", options: ["nosuid", "mode=755"] },
      { destination: "/dev/pts", type: "devpts", source: "devpts", options: ["newinstance"] },
      ...shared.map((path) => bind(path)),
    ],
    annotations: { ...Object.fromEntries(request), ...options.annotations },
    hooks: hooksFor(options),
    linux: {
      cgroupsPath: `/gpuslice-test-${id}`,
      namespaces: ["pid", "ipc", "uts", "mount"].map((type) => ({ type })),
      devices: minors.map((minor) => ({
        path: `/dev/nvidia${minor}`,
        type: "c",
        major: 195,
        minor,
        fileMode: 0o666,
      })),
      resources: { devices: [{ allow: false, access: "rwm" }, ...minors.map(gpuRule)] },
    },
  };
}

/** Writes a bundle with a rootfs of its own. Its containers share the host's network. */
export function makeBundle(host: Machine, options: BundleOptions = {}): Bundle {
  const id = options.id ?? randomBytes(8).toString("hex");
  const dir = join(host.dir, id);
  mkdirSync(dir);
  const rootfs = makeRootfs(join(dir, "rootfs"), options);
  const minors = (options.gpus ?? [0]).map((index) => host.gpu(index).minor);
  const spec = specFor(id, minors, options);
  options.edit?.(spec, rootfs);
  writeFileSync(join(dir, "config.json"), JSON.stringify(spec));
  return { id, dir, rootfs, spec };
}

/** As `--privileged` with no `--gpus`: every device, and none of the driver's libraries. */
export function makePrivileged(spec: Spec): void {
  spec.linux.devices.push({ path: "/dev/kmsg", type: "c", major: 1, minor: 11, fileMode: 0 });
  spec.mounts = spec.mounts.filter(({ type }) => type !== "bind");
}

/** An `edit` that maps the container's ids to 100000 and up, and gives its root the rootfs. */
export function withUserNamespace(spec: Spec, rootfs: string): void {
  const mapping = [{ containerID: 0, hostID: 100_000, size: 65_536 }];
  spec.linux.namespaces.push({ type: "user" });
  Object.assign(spec.linux, { uidMappings: mapping, gidMappings: mapping });
  execFileSync("chown", ["-hR", "100000:100000", rootfs]);
}
