const js = require("@eslint/js");

// What the JavaScript engine of a component offers, as far as it is used here.
const provided = ["fetch", "setTimeout", "TextDecoder", "TextEncoder"];

module.exports = [
  { ignores: ["**/target/", "**/build/", "**/vendor/"] },
  js.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(provided.map((name) => [name, "readonly"])) } },
];
