// All that comes from the proxy goes into the page as text nodes, never as markup.

/** What each part was last drawn from, so that focus and selected text outlast a poll. @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/** @param {string} id */
export function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @param {Element} parent @param {unknown} data @param {() => (Node | string)[]} draw */
export function update(parent, data, draw) {
  const json = JSON.stringify(data);
  if (drawn.get(parent) !== json) {
    drawn.set(parent, json);
    parent.replaceChildren(...draw());
  }
}

/** @param {string} outcome @param {string} text */
export function badge(outcome, text = outcome) {
  return element("span", `outcome ${outcome}`, text);
}

/** @param {string} text */
export function remark(text) {
  return element("p", "muted", text);
}

/** @param {number | null | undefined} microseconds */
export function duration(microseconds) {
  if (microseconds == null) return "–";
  const milliseconds = microseconds / 1000;
  return milliseconds < 1000 ? `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

/** @param {number} unixMs */
export function timeOfDay(unixMs) {
  return new Date(unixMs).toLocaleTimeString([], { hourCycle: "h23" });
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** Plugins choose the keys, which may be `constructor`. @template T @param {Record<string, T>} record @param {string} key */
export function own(record, key) {
  return Object.hasOwn(record, key) ? record[key] : undefined;
}
