// What the guard has done: in figures, over time, by model, by tool and by fault.

/** @import {Counts, State, Totals} from "./data.js" */
import { badge, counted, duration, element, own, part, remark, update } from "./elements.js";

const OUTCOMES = ["passed", "repaired", "retried", "escalated", "unchecked", "exhausted", "error", "cancelled"];
/** In these, the client got a good reply only thanks to the guard. */
const FIXED = ["repaired", "retried", "escalated"];
/** @type {Record<"minutes" | "hours", {periodMs: number, length: number, format: Intl.DateTimeFormatOptions}>} */
const SPANS = {
  minutes: { periodMs: 60_000, length: 60, format: { timeStyle: "short" } },
  hours: { periodMs: 3_600_000, length: 48, format: { weekday: "short", hour: "2-digit", minute: "2-digit" } },
};
/** The kinds of repair that the bundled plugins make. Any other goes by its code. */
const REPAIRS = {
  "call-as-text": "call written as text",
  "quoted-call": "call only quoted",
  arguments: "wrong arguments",
  framing: "call split wrongly",
  json: "broken JSON",
  name: "wrong tool name",
  syntax: "broken syntax",
};

/** @param {Counts} counts @param {string[]} keys */
function sum(counts, keys = Object.keys(counts)) {
  return keys.reduce((total, key) => total + (counts[key] ?? 0), 0);
}

/** @param {number} count @param {number} total */
function percent(count, total) {
  return `${Math.round((100 * count) / Math.max(total, 1))}%`;
}

/** @param {Counts} outcomes */
function present(outcomes) {
  return OUTCOMES.filter((outcome) => outcomes[outcome]);
}

/** A bar with a piece for each outcome. @param {Counts} outcomes @param {string} name */
function stack(outcomes, name) {
  const pieces = present(outcomes).map((outcome) => {
    const piece = element("div", outcome);
    piece.style.flex = String(outcomes[outcome]);
    return piece;
  });
  const title = `${name}: ${present(outcomes).map((outcome) => `${outcomes[outcome]} ${outcome}`).join(", ")}`;
  return Object.assign(element("div", "stack", ...pieces), pieces.length && { role: "img", ariaLabel: title, title });
}

/** @param {State} state */
function drawFigures({ totals: { running, outcomes, retries, escalations, faults }, requests, observing, plugins }) {
  const added = requests.flatMap((request) => request.added_us ?? []).sort((a, b) => a - b);
  /** @param {number} share */
  const quantile = (share) => duration(added[Math.ceil(share * added.length) - 1]);
  const [ended, escalated, fixed] = [sum(outcomes), sum(escalations), sum(outcomes, FIXED)];
  const [exhausted, errors] = [outcomes.exhausted ?? 0, outcomes.error ?? 0];
  const would = observing ? "would be " : "";
  const figures = [
    ["Requests", ended.toLocaleString(), `and ${running} running`],
    [observing ? "Would be fixed" : "Fixed", percent(fixed, ended), `${counted(fixed, "request")} ${would}put right`],
    ["Failed", percent(exhausted + errors, ended), `${exhausted} exhausted, ${counted(errors, "error")}`],
    ["Inferences saved", (outcomes.repaired ?? 0).toLocaleString(), `${would}mended with no retry`],
    observing ? ["Retries", (outcomes.retried ?? 0).toLocaleString(), "would be retried"] : ["Retries", retries.toLocaleString(), "further inferences"],
    ["Added latency", quantile(0.5), `median; p95 ${quantile(0.95)}`],
  ];
  if (escalated) {
    const causes = Object.entries(escalations).sort((a, b) => b[1] - a[1]);
    figures.push(["Escalated", percent(escalated, ended), causes.map(([cause, count]) => `${count} ${cause}`).join(", ")]);
  }
  const unloaded = plugins.filter((plugin) => plugin.state === "failed").length;
  if (sum(faults) || unloaded) figures.push(["Plugin faults", sum(faults).toLocaleString(), `and ${counted(unloaded, "file")} not loaded`]);
  update(part("figures"), figures, () =>
    figures.map(([name, value, note]) => element("div", "", element("dt", "", name), element("dd", "", element("b", "", value), element("span", "", note)))),
  );
}

/** @param {State} state */
function drawTimeline({ totals, now_ms }) {
  const span = /** @type {keyof typeof SPANS} */ (/** @type {HTMLSelectElement} */ (part("span")).value);
  const { periodMs, length, format } = SPANS[span];
  const [known, latest] = [new Map(totals[span]), now_ms - (now_ms % periodMs)];
  const starts = Array.from({ length }, (_, at) => latest - (length - 1 - at) * periodMs);
  const periods = starts.map((start) => known.get(start) ?? {});
  const peak = Math.max(...periods.map((outcomes) => sum(outcomes)));
  /** @param {number} start */
  const label = (start) => new Date(start).toLocaleString([], { ...format, hourCycle: "h23" });
  update(part("timeline"), [latest, periods], () =>
    periods.map((outcomes, at) => {
      const column = stack(outcomes, label(starts[at]));
      column.style.height = `${(100 * sum(outcomes)) / Math.max(peak, 1)}%`;
      return column;
    }),
  );
  const marks = [label(starts[0]), `peak: ${counted(peak, "request")} per ${span.slice(0, -1)}`, "now"];
  update(part("axis"), marks, () => marks.map((mark) => element("span", "", mark)));
  const all = Object.fromEntries(OUTCOMES.map((outcome) => [outcome, periods.reduce((total, period) => total + (period[outcome] ?? 0), 0)]));
  update(part("legend"), all, () => present(all).map((outcome) => badge(outcome, `${all[outcome].toLocaleString()} ${outcome}`)));
}

/** @param {string} id @param {string[]} head @param {unknown} data @param {() => (Node | string)[][]} rows */
function drawRanking(id, head, data, rows) {
  /** @param {string} tag @param {(Node | string)[]} cells */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  update(part(id), data, () => {
    const body = rows().map((cells) => row("td", cells));
    return [body.length ? element("table", "", element("thead", "", row("th", head)), element("tbody", "", ...body)) : remark("None yet.")];
  });
}

/** @param {string} id @param {Record<string, Counts>} byName */
function drawOutcomesBy(id, byName) {
  drawRanking(id, ["Name", "Outcomes", "Total", "Fixed"], byName, () =>
    Object.entries(byName)
      .sort((a, b) => sum(b[1]) - sum(a[1]))
      .map(([name, outcomes]) => [name || "(no name)", stack(outcomes, name), sum(outcomes).toLocaleString(), percent(sum(outcomes, FIXED), sum(outcomes))]),
  );
}

/** @param {Totals} totals */
function drawFaults({ repairs, refusals }) {
  const mended = Object.entries(repairs).map(([code, count]) => ({ name: own(REPAIRS, code) ?? code, count, mark: badge("repaired", "mended") }));
  const refused = Object.entries(refusals).map(([name, count]) => ({ name, count, mark: badge("retried", "refused") }));
  drawRanking("faults", ["The model's fault", "Was", "Total"], [repairs, refusals], () =>
    [...mended, ...refused].sort((a, b) => b.count - a.count).map(({ name, count, mark }) => [name.replaceAll("-", " "), mark, count.toLocaleString()]),
  );
}

/** @param {State} state */
export function drawOverview(state) {
  drawFigures(state);
  drawTimeline(state);
  drawOutcomesBy("models", state.totals.models);
  drawOutcomesBy("tools", state.totals.tools);
  drawFaults(state.totals);
}
