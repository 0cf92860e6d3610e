import { definePlugin } from "./vendor/forgeguard-plugin/index.js";

export default definePlugin({
  name: "my-plugin",
  version: "0.1.0",
  description: "Refuses calls that are left unfinished",

  validate: (text, calls) =>
    calls
      .filter((call) => call.arguments.includes("TODO"))
      .map((call) => ({ code: "unfinished", message: "Replace TODO with the real value.", call })),
});
