// All that comes from the proxy goes into the page as text nodes, never as markup.

/**
 * @typedef {{id: number, unix_ms: number, model: string, outcome: string, attempts?: number, status?: number | null,
 *   total_us?: number, added_us?: number | null, tools?: string[], backends?: [string, Tokens][]}} Summary
 * @typedef {{prompt: number, completion: number}} Tokens
 * @typedef {{replies: string[], delivered: string, details: string[]}} Bodies
 * @typedef {Summary & {steps: {attempt: number, plugin: string, action: string}[], bodies: Bodies | null}} Detail
 * @typedef {{name: string, roles: string[], grants: string[], from: string, sha256: string}} Plugin
 * @typedef {{running: number, outcomes: Record<string, number>, retries: number, faults: Record<string, number>,
 *   escalations: Record<string, number>, tokens: Record<string, Tokens>}} Totals
 * @typedef {{capturing: boolean, observing: boolean, caller: string | null, totals: Totals, requests: Summary[],
 *   plugins: Plugin[]}} State
 */

const OUTCOMES = ["passed", "repaired", "retried", "escalated", "unchecked", "exhausted", "error", "cancelled"];
const POLL_MS = 1000;
const BASE = location.pathname.replace(/\/$/, "");

let key = sessionStorage.getItem("key") ?? "";
/** Until a request is chosen, the latest that has ended is shown. @type {number | undefined} */
let chosen;
let refreshes = 0;
/** What each part was last drawn from, so that focus and selected text outlast a poll. @type {Map<string, string>} */
const drawn = new Map();

/** @param {string} id */
function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @param {string} id @param {unknown} data @param {() => Node[]} draw */
function update(id, data, draw) {
  const json = JSON.stringify(data);
  if (drawn.get(id) !== json) {
    drawn.set(id, json);
    part(id).replaceChildren(...draw());
  }
}

/** @param {number | null | undefined} microseconds */
function duration(microseconds) {
  if (microseconds == null) return "–";
  const milliseconds = microseconds / 1000;
  return milliseconds < 1000 ? `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

/** @param {string} outcome @param {string} text */
function badge(outcome, text = outcome) {
  return element("span", `outcome ${outcome}`, text);
}

/** @param {State} state */
function drawTotals({ totals: { running, outcomes, retries, escalations }, requests, observing }) {
  const added = requests.flatMap((request) => request.added_us ?? []).sort((a, b) => a - b);
  /** @param {number} share */
  const quantile = (share) => duration(added[Math.ceil(share * added.length) - 1]);
  const [ended, escalated] = [outcomes, escalations].map((counts) => Object.values(counts).reduce((sum, count) => sum + count, 0));
  const figures = [
    ["Requests", String(ended), `and ${running} running`],
    ["Inferences saved", String(outcomes.repaired ?? 0), `replies ${observing ? "that would be " : ""}mended with no retry`],
    observing ? ["Retries", String(outcomes.retried ?? 0), "replies that would be retried"] : ["Retries", String(retries), "further inferences"],
    ["Added latency", quantile(0.5), `median; p95 ${quantile(0.95)}`],
  ];
  if (escalated) {
    const causes = Object.entries(escalations).sort((a, b) => b[1] - a[1]);
    figures.push(["Escalated", `${Math.round((100 * escalated) / ended)}%`, causes.map(([cause, count]) => `${count} ${cause}`).join(", ")]);
  }
  update("figures", figures, () =>
    figures.map(([name, value, note]) => element("div", "", element("dt", "", name), element("dd", "", element("b", "", value), element("span", "", note)))),
  );
  const seen = OUTCOMES.filter((outcome) => outcomes[outcome]);
  update("legend", outcomes, () => seen.map((outcome) => badge(outcome, `${outcomes[outcome]} ${outcome}`)));
  update("shares", outcomes, () =>
    seen.map((outcome) => {
      const share = element("div", outcome);
      share.style.flex = String(outcomes[outcome]);
      return share;
    }),
  );
}

/** @param {Summary[]} requests @param {number | undefined} shown */
function drawRequests(requests, shown) {
  const focused = document.activeElement?.id;
  part("empty").hidden = requests.length > 0;
  update("requests", [requests, shown], () =>
    requests.map(({ id, unix_ms, outcome, tools, total_us, status }) => {
      const time = element("span", "muted", new Date(unix_ms).toLocaleTimeString([], { hourCycle: "h23" }));
      const what = status ? `status ${status}` : tools ? tools.join(", ") || "text" : "";
      const row = element("button", "", time, badge(outcome), element("span", "", what), element("span", "muted", duration(total_us)));
      row.id = `request-${id}`;
      row.ariaPressed = String(id === shown);
      row.onclick = () => {
        chosen = id;
        void refresh();
      };
      return row;
    }),
  );
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** @param {Detail} detail @param {boolean} capturing */
function describe({ id, model, outcome, attempts = 0, added_us, backends, steps, bodies }, capturing) {
  /** @param {string} title @param {string} text */
  const block = (title, text) => [element("h3", "", title), element("pre", "", text || "(nothing)")];
  const facts = [model, backends?.map(([name]) => name).join(" → "), attempts && `${attempts} ${attempts === 1 ? "inference" : "inferences"}`, added_us != null && `${duration(added_us)} added`];
  const parts = [element("h2", "", `Request ${id} `, badge(outcome)), element("p", "muted", facts.filter(Boolean).join(" · "))];
  if (bodies) {
    const replies = bodies.replies.flatMap((reply, at) => block(attempts > 1 ? `Raw reply ${at + 1}` : "Raw reply", reply));
    parts.push(element("div", "sides", element("div", "", ...replies), element("div", "", ...block("Delivered", bodies.delivered))));
  } else if (!capturing) {
    parts.push(element("h3", "", "Raw reply and delivered call"), element("p", "muted", "To see them, start the proxy with --capture DIR."));
  }
  const items = steps.map(({ attempt, plugin, action }, at) =>
    element("li", "", element("b", "", plugin), ` ${action}${attempts > 1 ? ` (reply ${attempt})` : ""}`, element("span", "muted", bodies?.details[at] ?? "")),
  );
  return [...parts, element("h3", "", "What the plugins did"), items.length ? element("ol", "", ...items) : element("p", "muted", "Nothing.")];
}

/** @param {State} state */
function drawPlugins({ plugins, totals: { faults } }) {
  update("plugins", [plugins, faults], () =>
    plugins.map(({ name, roles, grants, from, sha256 }) => {
      const count = Object.hasOwn(faults, name) ? faults[name] : 0;
      const rest = [roles.join(", "), grants.join(", ") || "none", from, sha256.slice(0, 12)].map((text) => element("td", "muted", text));
      return element("tr", "", element("td", "", name), element("td", count ? "error" : "muted", String(count)), ...rest);
    }),
  );
}

/** @param {Record<string, Tokens>} tokens */
function drawBackends(tokens) {
  update("backends", tokens, () =>
    Object.entries(tokens).map(([name, { prompt, completion }]) =>
      element("tr", "", element("td", "", name), ...[prompt, completion].map((count) => element("td", "muted", count.toLocaleString()))),
    ),
  );
}

/** @param {string} path */
function get(path) {
  return fetch(`${BASE}/${path}`, { headers: key ? { authorization: `Bearer ${key}` } : {}, cache: "no-store" });
}

async function refresh() {
  const own = ++refreshes;
  try {
    const response = await get("state");
    if (response.status === 401) {
      part("login").hidden = false;
      part("main").hidden = true;
      part("status").textContent = key ? "That key is unknown." : "This proxy needs a key.";
      return;
    }
    /** @type {State} */
    const state = await response.json();
    const shown = chosen ?? state.requests.find((request) => request.outcome !== "running")?.id;
    const found = shown === undefined ? undefined : await get(`requests/${shown}`);
    /** @type {Detail | undefined} */
    const detail = found?.ok ? await found.json() : undefined;
    if (own !== refreshes) return;
    part("login").hidden = true;
    part("main").hidden = false;
    drawTotals(state);
    drawRequests(state.requests, shown);
    drawBackends(state.totals.tokens);
    drawPlugins(state);
    const absence = found ? "That request is no longer kept." : "Choose a request to see what was done.";
    update("detail", [detail, absence], () => (detail ? describe(detail, state.capturing) : [element("p", "muted", absence)]));
    part("status").textContent = ["Live", state.observing && "observing only: outcomes are what the guard would do", state.caller, `capture ${state.capturing ? "on" : "off"}`].filter(Boolean).join(" · ");
  } catch {
    part("status").textContent = "The proxy does not answer.";
  }
}

part("login").onsubmit = (event) => {
  event.preventDefault();
  // A header cannot carry anything else, and the request would then fail before it is sent.
  key = /** @type {HTMLInputElement} */ (part("key")).value.trim().replace(/[^ -~]/g, "?");
  sessionStorage.setItem("key", key);
  void refresh();
};

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
