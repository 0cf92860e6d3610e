const js = require("@eslint/js");

// What the JavaScript engine of a component offers, as far as it is used here.
const provided = ["fetch", "setTimeout", "TextDecoder", "TextEncoder"];

const globals = (names) => Object.fromEntries(names.map((name) => [name, "readonly"]));

module.exports = [
  { ignores: ["**/target/", "**/build/", "**/vendor/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals(provided) } },
  { files: ["host/**"], languageOptions: { globals: globals(["document", "location", "sessionStorage"]) } },
];
