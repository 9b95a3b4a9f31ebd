// The UI components that the views share.

import { h, patch } from "./dom.js";
import { dateTime, relative, humanize } from "./format.js";
import { icon } from "./icons.js";
import { poll, throttled } from "./timing.js";

export function badge(status, text = humanize(status)) {
  return h("span.badge", { "data-status": status }, icon(status), text);
}

export function statusIcon(status) {
  return h("span.status-icon", { "data-status": status, role: "img", "aria-label": status }, icon(status));
}

export const timeAgo = (time) => h("time", { datetime: time, title: dateTime(time) }, relative(time));

export function iconButton(name, label, onclick) {
  return h("button.quiet.square", { type: "button", "aria-label": label, title: label, onclick }, icon(name));
}

export function heading(title, about, ...actions) {
  return h("header.heading", h("div", h("h1", title), h("p.muted", about)), h("div.actions", actions));
}

export function empty(iconName, title, advice, action) {
  return h("div.empty", h("span.emblem", icon(iconName)), h("h3", title), h("p", advice), action);
}

export function notice(status, ...content) {
  const role = status === "failed" ? "alert" : null;
  return h("div.notice", { "data-status": status, role }, icon("warning"), h("div", content));
}

export const failure = (error) => notice("failed", h("code", error.code), " ", error.message);
export const loading = () => h("div.empty", { role: "status" }, statusIcon("running"), h("p", "Loading…"));

/** Builds a list of labels and values, omitting those that have no value. */
export function detailList(pairs, style = "listed") {
  const given = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h(
    `dl.facts.${style}`,
    given.map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );
}

/** Builds a table of `[title, cell, classes]` columns. Rows are keyed, so a click never hits a replacement. */
export function table(columns, rows, keyOf = (row) => row.id ?? row.name) {
  const cells = (row) => columns.map(([, cell, classes]) => h("td", { class: classes }, cell(row)));
  const titles = columns.map(([title, , classes]) => h("th", { class: classes, scope: "col" }, title));
  const body = rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row)));
  return h("div.scrolls", h("table", h("thead", h("tr", titles)), h("tbody", body)));
}

/** Builds a stacked bar of `[status, amount]` parts. */
export function meter(parts, total) {
  const part = ([status, amount]) =>
    amount > 0 && h("i", { "data-status": status, style: { width: `${(100 * amount) / total}%` } });
  return h("span.meter", parts.map(part));
}

export function select(properties, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", properties, options.map(option));
}

export function toast(message) {
  const element = document.body.appendChild(h("div.toast", { role: "status" }, message));
  setTimeout(() => element.remove(), 5000);
}

/**
 * Polls `load` and shows its result in `parent`, and returns a function that reloads it at once.
 * When loading fails, the last content stays, below the error.
 */
export function live(parent, { every, signal }, load) {
  const [errorBox, content] = [h("div.errors"), h("div", loading())];
  let hasLoaded = false;
  parent.append(errorBox, content);
  const reload = throttled(50, signal, async () => {
    try {
      patch(content, await load());
      patch(errorBox);
      hasLoaded = true;
    } catch (error) {
      patch(errorBox, notice("failed", error.message, error.isTransient && " Trying again…"));
      if (!hasLoaded) patch(content);
    }
  });
  poll(every, signal, reload);
  return reload;
}
