// One request: why it ended as it did, what the model wrote, and what the client got.

/** @import {Bodies, Detail, Shown, State} from "./data.js" */
import { badge, counted, duration, element, part, remark, timeOfDay, update } from "./elements.js";

/** How much of a long text stands open. It is the end, where a call would be. */
const OPEN_CHARS = 400;

/** @param {string} title @param {string} text */
function folded(title, text) {
  return element("details", "", element("summary", "", title), element("pre", "", text));
}

/** @param {string} text */
function prose(text) {
  const characters = [...text];
  if (characters.length <= 2 * OPEN_CHARS) return [element("pre", "text", text)];
  const end = characters.splice(-OPEN_CHARS).join("");
  return [folded("The start of the text", characters.join("")), element("pre", "text", end)];
}

/** @param {string} title @param {Shown} shown */
function reply(title, { reasoning, text, calls }) {
  const said = [...(text.trim() ? prose(text) : []), ...calls.map((call) => element("pre", "call", call))];
  return [element("h3", "", title), ...(reasoning ? [folded("Reasoning", reasoning)] : []), ...(said.length ? said : [remark("No text and no call.")])];
}

/** @param {Bodies} bodies @param {boolean} observing */
function sides({ replies, delivered, error }, observing) {
  const raw = replies.flatMap((shown, at) => reply(replies.length > 1 ? `Raw reply ${at + 1}` : "Raw reply", shown));
  const none = [element("h3", "", "Raw reply"), remark("The model finished no reply.")];
  const failure = error === null ? [] : [element("h3", "", "The client's error"), element("pre", "message", error)];
  const got = observing ? [element("h3", "", "Delivered"), remark("The reply as it came, since the proxy only observes.")] : reply("Delivered", delivered);
  return element("div", "sides", element("div", "raw", ...(raw.length ? raw : none)), element("div", "delivered", ...got, ...failure));
}

/** @param {Detail} detail */
function cause({ outcome, status, reason, total_us }) {
  if (reason) return `Status ${status}: ${reason}.`;
  return {
    cancelled: `The client hung up after ${duration(total_us)}.`,
    exhausted: "The retries ran out, and no reply was valid.",
    unchecked: "A parser failed on the text beside the calls.",
  }[outcome];
}

/** @param {Detail} detail */
function actions({ steps, attempts = 0, bodies }) {
  const items = steps.map(({ attempt, plugin, action }, at) =>
    element("li", "", element("b", "", plugin), ` ${action}${attempts > 1 ? ` (reply ${attempt})` : ""}`, element("span", "muted", bodies?.details[at] ?? "")),
  );
  return [element("h3", "", "What the plugins did"), items.length ? element("ol", "", ...items) : remark("Nothing.")];
}

/** @param {Detail} detail @param {State} state */
function describe(detail, { capturing, observing }) {
  const { id, unix_ms, model, outcome, attempts, added_us, backends, bodies } = detail;
  const route = backends?.map(([name]) => name).join(" → ");
  const facts = [timeOfDay(unix_ms), model, route, attempts && counted(attempts, "inference"), added_us != null && `${duration(added_us)} added`];
  const head = [element("h2", "", `Request ${id} `, badge(outcome)), remark(facts.filter(Boolean).join(" · "))];
  if (outcome === "running") return head;
  const why = cause(detail);
  const absence = capturing ? "The text is not captured yet. If it does not come, the log says why." : "To see them, start the proxy with --capture DIR.";
  const text = bodies ? [sides(bodies, observing)] : [element("h3", "", "Raw reply and delivered call"), remark(absence)];
  return [...head, ...(why ? [element("p", `cause ${outcome}`, why)] : []), ...text, ...actions(detail)];
}

/** `id` is the request that was asked for. @param {number | undefined} id @param {Detail | undefined} detail @param {State} state */
export function drawDetail(id, detail, state) {
  const absence = id === undefined ? "Choose a request to see what was done." : "That request is no longer kept.";
  update(part("detail"), detail ?? absence, () => (detail ? describe(detail, state) : [remark(absence)]));
}
