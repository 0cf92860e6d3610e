import { definePlugin } from "./vendor/forgeguard-plugin/index.js";

export default definePlugin({
  name: "my-plugin",
  version: "0.1.0",
  description: "Asks for a retry in few words",

  /** @param {{problems: {message: string}[]}} data */
  render(kind, data) {
    if (kind !== "retry" || data.problems.length === 0) return undefined;
    return ["Fix this and try again:", ...data.problems.map((each) => each.message)].join("\n");
  },
});
