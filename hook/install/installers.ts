import { containerd } from "./containerd.js";
import { docker } from "./docker.js";
import type { Installer } from "./installer.js";
import { podman } from "./podman.js";
import { slurm } from "./slurm.js";

export const INSTALLERS: readonly Installer[] = [docker, containerd, podman, slurm];
