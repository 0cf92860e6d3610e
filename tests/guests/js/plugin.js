import { catalog, mcp, process, session, state, tools } from "./vendor/forgeguard-plugin/capabilities.js";
import { ToolError, definePlugin, files, findSecrets, note, replaceFile, settings } from "./vendor/forgeguard-plugin/index.js";

const shown = ({ exitCode, stdout }) => `${exitCode} ${stdout}`;

const deeds = {
  read: (path) => files.readText(path),
  list: (path) => files.list(path).join(" "),
  "read-many": (path) => files.readMany(path, ["a.txt", ".env"]).map((bytes) => bytes?.length ?? "none").join(" "),
  move(path) {
    files.lock([path, "data/moved.txt"]);
    files.change([{ path: "data/moved.txt", content: files.read(path), modeOf: path }, { path }]);
    return "Moved.";
  },
  async post(url) {
    // A long body is still being written when the host refuses the request.
    const body = "å".repeat(url.endsWith("/long") ? 1_000_000 : 1);
    const response = await fetch(url, { method: "POST", headers: { "x-probe": "1" }, body }).catch((error) => {
      throw new ToolError(error.message);
    });
    return `${response.status} ${await response.text()}`;
  },
  run: (script) => shown(process.run(script)),
  converse(text) {
    const started = process.start("head -n 1");
    process.write(started, text);
    return shown(process.read(started, 60_000));
  },
  keep(text) {
    state.put("key", new TextEncoder().encode(text));
    return `${new TextDecoder().decode(state.take("key"))} ${state.take("key") ?? "none"}`;
  },
  call: (path) => tools.call(tools.names().find((name) => name === "Read"), { file_path: path }),
  plan(step) {
    session.updatePlan([{ step, status: "pending" }]);
    return session.tokensRemaining() ?? "none";
  },
  ask: (question) => session.ask([{ id: "q", header: "Drink", question }]),
  catalog: () => catalog.installable()[0].id,
  resource: (server) => mcp.readResource(server, "a:b"),
};

export default definePlugin({
  name: "probe",
  needs: ["write", "net", "run", "session", "catalog", "mcp", "tools", "conversation"],
  markers: [{ anywhere: "@probe" }, { anywhere: "«" }],
  shield: true,
  phase: "repair",
  runsOn: "replies",

  parseStream({ text, start }) {
    const [opener, closer, marker] = ["«", "»", "@probe"].map((sign) => text.indexOf(sign, start));
    const spans = [];
    if (opener >= 0 && closer > opener) spans.push({ start: opener, end: closer + 1, kind: "reasoning", body: [opener + 1, closer] });
    if (marker >= 0) spans.push({ start: marker, end: text.length, problem: { code: "probe", message: "Not like that." } });
    return { spans, holdFrom: start };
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
    reach: {
      description: "",
      parameters: { type: "object" },
      readOnly: true,
      meta: { "timeout-ms": 600_000 },
      run: ({ deed, text }) => deeds[deed](text),
    },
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
