// Finds a container's engine and name. The OCI documents hold neither, so each engine needs its own way.
import { existsSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { commandLineOf, parentOf } from "../../linux/processes.js";
import type { OciConfig } from "./documents.js";

export type Identity = Readonly<{ engine: string; name: string }>;

export function identifyContainer(id: string, bundle: string, config: OciConfig): Identity {
  const shortId = /^[0-9a-f]{64}$/.test(id) ? id.slice(0, 12) : id;
  const annotations = config.annotations ?? {};
  if (annotations["io.container.manager"] === "libpod") {
    return { engine: "podman", name: podmanName(id) ?? shortId };
  }
  const docker = dockerName(id, config);
  if (docker !== undefined || bundle.includes("/moby/")) {
    return { engine: "docker", name: docker ?? shortId };
  }
  const given = annotations["nerdctl/name"] || annotations["io.kubernetes.cri.container-name"];
  const isContainerd = given || bundle.includes("/io.containerd.runtime.");
  return { engine: isContainerd ? "containerd" : "oci", name: given || shortId };
}

/**
 * The directory that the engine keeps for as long as the container exists, restarts and reboots
 * included. `ctr` has none, and under Kubernetes a restart makes a new container.
 */
export function containerDirOf(id: string, bundle: string, config: OciConfig): string | undefined {
  const annotations = config.annotations ?? {};
  if (annotations["io.container.manager"] === "libpod") return bundle;
  const nerdctl = annotations["nerdctl/state-dir"];
  return dockerDirOf(id, config) ?? (nerdctl?.endsWith(`/${id}`) ? nerdctl : undefined);
}

/** Docker keeps a container's settings beside the files that it mounts in /etc. */
function dockerDirOf(id: string, config: OciConfig): string | undefined {
  const mounted = /^(.*\/containers)\/[0-9a-f]{64}\/(hostname|hosts|resolv\.conf)$/;
  return (config.mounts ?? [])
    .flatMap(({ source = "" }) => mounted.exec(source)?.[1] ?? [])
    .map((store) => `${store}/${basename(id)}`)
    .find((directory) => existsSync(`${directory}/config.v2.json`));
}

function dockerName(id: string, config: OciConfig): string | undefined {
  const directory = dockerDirOf(id, config);
  if (directory === undefined) return undefined;
  try {
    const text = readFileSync(`${directory}/config.v2.json`, "utf8");
    const { Name: name } = JSON.parse(text) as { Name?: unknown };
    return typeof name === "string" ? name.replace(/^\//, "") : undefined;
  } catch {
    return undefined; // the id will do
  }
}

/** Podman tells conmon, which started the runtime that started the hook. */
function podmanName(id: string): string | undefined {
  let pid = parentOf(process.ppid);
  for (let depth = 0; pid && depth < 3; depth++, pid = parentOf(pid)) {
    const args = commandLineOf(pid);
    const at = args.findIndex((arg) => arg === "-n" || arg === "--name");
    if (at > 0 && args.includes(id)) return args[at + 1];
  }
  return undefined;
}
