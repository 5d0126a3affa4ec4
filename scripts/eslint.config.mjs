// `scripts/lint` copies this beside the packages that it imports.
import js from "@eslint/js";

const globals = { fetch: "readonly" };

export default [js.configs.recommended, { languageOptions: { globals } }];
