// Modules that packaging/build-modules.ts generates, for the build and for the tests.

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
