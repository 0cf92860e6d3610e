import { definePlugin } from "./vendor/forgeguard-plugin/index.js";

export default definePlugin({
  name: "my-plugin",
  version: "0.1.0",
  description: "Drops lines that repeat the one before",

  filter(call, output) {
    const lines = output.content.split("\n");
    const content = lines.filter((line, at) => line !== lines[at - 1]).join("\n");
    // The structured copy, which is for programs, would still hold what was dropped.
    return { ...output, content, structured: undefined };
  },
});
