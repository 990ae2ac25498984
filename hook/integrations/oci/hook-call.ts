// The command line with which runtimes call the hook.
export const STAGES = ["prestart", "poststop"] as const;

export type HookCall = Readonly<{ stage: (typeof STAGES)[number]; config: string | undefined }>;

/** Recognises `[--config FILE] hook STAGE`, as runtimes call it, without the help of yargs. */
export function parseHookCall(args: readonly string[]): HookCall | undefined {
  const hasConfig = args[0] === "--config";
  const [command, word, ...rest] = hasConfig ? args.slice(2) : args;
  const stage = STAGES.find((known) => known === word);
  if (command !== "hook" || !stage || rest.length > 0) return undefined;
  return { stage, config: hasConfig ? args[1] : undefined };
}
