// Every key of the configuration's schema, at any depth, with what the schema says about it.
import schema from "../oci-config/config.schema.json";

type Schema = Readonly<{
  type?: unknown;
  $ref?: string;
  description?: string;
  enum?: readonly unknown[];
  default?: unknown;
  properties?: Readonly<Record<string, Schema>>;
  additionalProperties?: boolean | Schema;
}>;

export type ConfigKey = Readonly<{ key: string; text: string }>;

/** NAME stands for a key that the administrator chooses, as in quotas.NAME.memory. */
export function configKeys(parent: Schema = schema, prefix = ""): ConfigKey[] {
  const { properties = {}, additionalProperties: named } = parent;
  const own = Object.entries(properties)
    .filter(([name]) => name !== "$schema")
    .flatMap(([name, child]) => {
      const [key, node] = [prefix + name, resolve(child)];
      return [{ key, text: describe(key, node) }, ...configKeys(node, `${key}.`)];
    });
  return typeof named === "object" ? [...own, ...configKeys(named, `${prefix}NAME.`)] : own;
}

function resolve(node: Schema): Schema {
  const steps = node.$ref?.split("/").slice(1);
  const target = steps?.reduce<unknown>((at, step) => Reflect.get(at as object, step), schema);
  return { ...(target as Schema | undefined), ...node };
}

/** In the notation of --help. */
function describe(key: string, node: Schema): string {
  if (!node.description) throw new Error(`config.schema.json needs a description of ${key}`);
  const note = (label: string, values: readonly unknown[]): string =>
    values.length > 0 ? ` [${label}: ${values.map((v) => JSON.stringify(v)).join(", ")}]` : "";
  const fallback = "default" in node ? [node.default] : [];
  return (
    node.description.replaceAll("`", "") +
    note("choices", node.enum ?? []) +
    note("default", fallback)
  );
}
