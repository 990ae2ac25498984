// A day on a shared server, in a short time. docs/testing.md says what is checked.
import { test } from "vitest";
import { dockerNeeds } from "../engines/docker.js";
import { podmanNeeds } from "../engines/podman.js";
import { Cluster, needs } from "../slurm/cluster.js";
import { describeWith } from "../support/index.js";
import { GPUS, SEED, setUpServer } from "./server.js";
import { SoakRun } from "./soak.js";

const seconds = Number(process.env.GPUSLICE_SOAK_SECONDS ?? 40);

describeWith([...dockerNeeds(), ...podmanNeeds, ...needs("bookworm")], "a shared server", () => {
  const cluster = Cluster.forSuite("bookworm", { host: { gpus: GPUS, awaitExits: true } });
  const timeout = (seconds + 900) * 1000;

  test("keeps every limit and every byte, whatever happens on it", { timeout }, async () => {
    const { host } = cluster();
    const podmanFlags = await setUpServer(host);
    const summary = await new SoakRun(host, { seed: SEED, seconds, podmanFlags }).run();
    console.log(`soak with seed ${SEED}, ${summary}`);
  });
});
