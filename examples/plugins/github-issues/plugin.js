// Lists a repository's issues. The host attaches the token, so this plugin never holds it:
//
//     [plugins.github-issues]
//     allow_net = ["https://api.github.com"]
//
//     [secrets.GITHUB_TOKEN]
//     plugin = "github-issues"
//     origin = "https://api.github.com"
//
// For GitHub Enterprise, set `api_url` under [plugins.github-issues.settings].

import { definePlugin, settings, ToolError } from "./vendor/forgeguard-plugin/index.js";

const HEADERS = { accept: "application/vnd.github+json", "user-agent": "forgeguard" };

/** @param {string} path */
async function get(path) {
  const root = (settings().api_url ?? "https://api.github.com").replace(/\/$/, "");
  const response = await fetch(root + path, { headers: HEADERS, redirect: "manual" }).catch(() => {
    throw new ToolError("GitHub could not be reached.", "unavailable");
  });
  if (response.ok) return response.json();
  if (response.status === 404) throw new ToolError("There is no such repository.", "not-found");
  const isPassing = response.status === 429 || response.status >= 500;
  throw new ToolError(`GitHub answered ${response.status}.`, isPassing ? "unavailable" : "failed");
}

export default definePlugin({
  name: "github-issues",
  version: "0.1.0",
  description: "Lists the issues of a GitHub repository",
  needs: ["net"],

  onLoad() {
    const unknown = Object.keys(settings()).find((key) => key !== "api_url");
    if (unknown) throw new Error(`unknown setting \`${unknown}\`; the only one is \`api_url\``);
  },

  tools: {
    list_issues: {
      description: "List the newest issues of a GitHub repository.",
      parameters: {
        type: "object",
        properties: {
          repository: {
            type: "string",
            description: "As owner/name",
            // It goes into the URL's path, so it must not be able to lead elsewhere.
            pattern: "^[A-Za-z0-9-]+/\\.?[A-Za-z0-9_-][A-Za-z0-9._-]*$",
          },
          state: { enum: ["open", "closed", "all"], default: "open" },
        },
        required: ["repository"],
      },
      idempotent: true,
      parallelSafe: true,
      /** @param {{repository: string, state?: string}} given */
      async run({ repository, state = "open" }) {
        /** @type {{number: number, title: string, state: string, pull_request?: object}[]} */
        const listed = await get(`/repos/${repository}/issues?state=${state}`);
        const lines = listed
          .filter((issue) => !issue.pull_request)
          .map((issue) => `#${issue.number} (${issue.state}) ${issue.title}`);
        return lines.join("\n") || "There are none.";
      },
    },
  },
});
