import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";

// From the top down. A folder of hook/ imports from its own layer and from those below.
const LAYERS = [
  ["commands"],
  ["monitor", "engines", "container"],
  ["state", "gpu"],
  ["plan", "request"],
  ["linux"],
];
const PURE = ["plan", "request"];

function importRule(folder, above) {
  const patterns = [
    {
      regex: `^(\\.\\./)+((${above.join("|")})/|(cli|main)\\.js$)`,
      message: `Imports point one way: ${folder}/ is below ${above.join(", ")}.`,
    },
  ];
  if (PURE.includes(folder)) {
    patterns.push({
      regex: "^node:(fs|child_process|net|os)\\b|^(\\.\\./)+linux/",
      allowTypeImports: true,
      message: `${folder}/ is pure: let its caller read the machine.`,
    });
  }
  return {
    files: [`hook/${folder}/**/*.ts`],
    rules: { "@typescript-eslint/no-restricted-imports": ["error", { patterns }] },
  };
}

export default defineConfig(
  { ignores: ["build/", "dist/"] },
  js.configs.recommended,
  tseslint.configs.strict,
  {
    files: ["hook/**/*.ts", "packaging/**/*.ts"],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: {
      parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      eqeqeq: "error",
    },
  },
  {
    // Tests run untyped, and read JSON of any shape.
    files: ["test/**"],
    rules: {
      "@typescript-eslint/no-explicit-any": "off",
      "@typescript-eslint/no-non-null-assertion": "off",
    },
  },
  LAYERS.flatMap((layer, depth) =>
    depth === 0 ? [] : layer.map((folder) => importRule(folder, LAYERS.slice(0, depth).flat())),
  ),
);
