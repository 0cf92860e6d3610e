import { definePlugin, findSecrets, note, replaceFile, settings } from "./vendor/forgeguard-plugin/index.js";

export default definePlugin({
  name: "probe",
  needs: ["write", "conversation"],
  markers: [{ anywhere: "@probe" }],
  phase: "repair",
  runsOn: "replies",

  *parse(text) {
    const problem = { code: "probe", message: "Not like that." };
    yield { start: text.indexOf("@probe"), end: text.length, problem };
  },

  validate(text, [call], turn) {
    if (text === "Doubt me.") {
      const [last] = turn.messages(1);
      return [{ code: "probe", message: `${last.index} ${last.source} ${last.text}`, advisory: true }];
    }
    if (!call || turn.check(call).length === 0) return [];
    if (!turn.toolNames().includes(call.name)) {
      note("renamed", call.name);
      return { rewrite: [{ ...call, name: "get_weather" }] };
    }
    const found = [
      turn.tool(call.name).parameters.required[0],
      turn.check(call)[0].code,
      turn.history(1)[0].calls[0].name,
      turn.hasSucceeded("read_file", ["path", "a"]),
      turn.facts().attempt,
      settings().tone,
    ];
    return [{ code: "probe", message: found.join(" "), call }];
  },

  tools: {
    probe: {
      description: "",
      parameters: { type: "object" },
      async run({ deed, text }, turn) {
        await new Promise((resolve) => setTimeout(resolve, 1));
        if (deed === "crash") throw new Error("on purpose");
        if (deed === "secrets" && turn.tool("probe")) return String(findSecrets(text)[0].length);
        replaceFile(deed, new TextEncoder().encode(text));
        return "Saved.";
      },
    },
  },
});
