// Types for the modules that packaging/build-modules.ts generates, and for one part of pino.

declare module "virtual:commands" {
  import type { CommandModule } from "yargs";
  const commands: CommandModule[];
  export default commands;
}

/** "schema:NAME" is oci-config/NAME.schema.json, compiled. */
declare module "schema:*" {
  import type { ValidateFunction } from "ajv";
  const validate: ValidateFunction;
  export default validate;
}

// A part of pino that has no types of its own.
declare module "pino/browser.js" {
  export { default } from "pino";
}
