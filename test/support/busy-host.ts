/** A host with something of everything to show. */
import { Container, type Host } from "./index.js";

export const HOSTILE_NAME = 'a"b\\c\n\x1b]0;owned\x07\u202e';

export async function populate(host: Host) {
  const start = async (name, request, gpu, ...commands: [string, ...string[]]) => {
    const annotations = { "nerdctl/name": name };
    const container = await Container.start(host, { request, annotations, gpus: [gpu] });
    const client = await container.client();
    await client.must(...commands);
    return client;
  };
  const trainer = await start("trainer", { memory: "40g", compute: "50" }, 0, "context", "hog");
  await trainer.must("alloc 30g");
  await trainer.ask("alloc 30g");
  await start(HOSTILE_NAME, { memory: "8g" }, 1, "context");
  const outsider = await host.client();
  await outsider.must(`context ${host.gpu(0).cudaIndex}`, "alloc 5g");
  return { trainer, outsider };
}
