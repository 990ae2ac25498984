// Finds a container's engine and name. The OCI documents hold neither, so each engine needs its own way.
import { readFileSync } from "node:fs";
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

/** Docker keeps a container's settings beside the files that it mounts in /etc. */
function dockerName(id: string, config: OciConfig): string | undefined {
  for (const { source = "" } of config.mounts ?? []) {
    const store = /^(.*\/containers)\/[0-9a-f]{64}\/(hostname|hosts|resolv\.conf)$/.exec(source);
    if (!store) continue;
    try {
      const text = readFileSync(`${store[1]}/${basename(id)}/config.v2.json`, "utf8");
      const { Name: name } = JSON.parse(text) as { Name?: unknown };
      if (typeof name === "string") return name.replace(/^\//, "");
    } catch {
      // The id will do.
    }
  }
  return undefined;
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
