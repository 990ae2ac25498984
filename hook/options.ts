// Options and arguments that several commands declare.

export const JSON_OPTION = { type: "boolean", default: false, describe: "Print JSON" } as const;

export const SLICE_ARGUMENT = {
  type: "string",
  demandOption: true,
  describe: "A container's name, the start of its id, or a job's id",
} as const;
