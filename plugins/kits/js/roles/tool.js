import { definePlugin, ToolError } from "./vendor/forgeguard-plugin/index.js";

export default definePlugin({
  name: "my-plugin",
  version: "0.1.0",
  description: "Counts words",

  tools: {
    count_words: {
      description: "Count the words of a text.",
      parameters: {
        type: "object",
        properties: { text: { type: "string", description: "The text to count in" } },
        required: ["text"],
      },
      idempotent: true,
      /** @param {{text: string}} given */
      run({ text }) {
        const words = text.match(/\S+/g);
        if (!words) throw new ToolError("The text has no words.");
        return String(words.length);
      },
    },
  },
});
