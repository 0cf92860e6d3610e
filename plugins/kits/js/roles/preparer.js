import { definePlugin } from "./vendor/forgeguard-plugin/index.js";

const MARK = "PRIVATE:";

export default definePlugin({
  name: "my-plugin",
  version: "0.1.0",
  description: "Keeps lines that start with PRIVATE: from the model",
  needs: ["conversation"],
  triggers: [{ text: MARK }],
  prepare: (request, turn) =>
    turn
      .messages()
      .filter((message) => message.text.includes(MARK))
      .map(({ index, text }) => {
        const lines = text.split("\n").filter((line) => !line.startsWith(MARK));
        return { "replace-message": { index, text: lines.join("\n") } };
      }),
});
