// Fills in a configuration file's defaults from its schema, so that no key needs code of its own.
import schema from "../../oci-config/config.schema.json";

type Schema = Readonly<{
  type?: unknown;
  enum?: unknown;
  default?: unknown;
  $ref?: string;
  properties?: Readonly<Record<string, Schema>>;
}>;

/** The result is itself a valid configuration, with the same effect. Keys are in the schema's order. */
export function withDefaults(value: unknown, node: Schema = schema): unknown {
  const definitions: Readonly<Record<string, object>> = schema.definitions;
  const { properties, default: fallback }: Schema = {
    ...definitions[node.$ref?.split("/").at(-1) ?? ""],
    ...node,
  };
  if (!properties && typeof value !== "object") return value ?? fallback;
  if (Array.isArray(value)) return value;
  const given = (value ?? {}) as Readonly<Record<string, unknown>>;
  const entries = Object.entries(properties ?? {})
    .map(([key, child]) => [key, withDefaults(given[key], child)] as const)
    .filter(([, filled]) => filled !== undefined);
  if (value === undefined && entries.length === 0) return undefined;
  return { ...Object.fromEntries(entries), ...omit(given, Object.keys(properties ?? {})) };
}

/** Sorted, so that the output does not depend on the order in the file. */
function omit(object: object, keys: readonly string[]): object {
  const rest = Object.entries(object).filter(([key]) => !keys.includes(key));
  return Object.fromEntries(rest.sort(([a], [b]) => (a < b ? -1 : 1)));
}
