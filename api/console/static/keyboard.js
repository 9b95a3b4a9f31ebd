import { h } from "./lib/dom.js";
import { dialog } from "./lib/forms.js";
import { link } from "./lib/router.js";

export function listenToKeys(views, signal) {
  let previous = null;
  function onKey(event) {
    const isTyping = event.target.closest("input, textarea, select, dialog");
    if (isTyping || event.metaKey || event.ctrlKey || event.altKey) return;
    const view = previous === "g" && views.find(({ name }) => name[0] === event.key);
    previous = event.key;
    if (view) location.hash = link(view.name);
    else if (event.key === "?") showKeys(views);
    else if (event.key === "/") document.querySelector("input[type=search]")?.focus();
    else if (event.key === "n") document.querySelector("[aria-keyshortcuts=n]")?.click();
    else if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
    else return;
    event.preventDefault();
  }
  addEventListener("keydown", onKey, { signal });
}

function step(by) {
  const stops = [...document.querySelectorAll("[data-stop]")];
  stops[Math.max(0, stops.indexOf(document.activeElement) + by)]?.focus();
}

export function showKeys(views) {
  const keys = [
    ...views.map(({ name, title }) => [`g ${name[0]}`, `Go to ${title}`]),
    ["n", "New run or conversation"],
    ["/", "Search"],
    ["j k", "Next and previous run, task or decision"],
    ["↑ ↓ ← →", "Move through a trace, and fold it"],
    ["Esc", "Close a task or a dialog"],
  ];
  const line = ([pressed, does]) =>
    h(
      "div",
      h("dt", does),
      h(
        "dd",
        pressed.split(" ").map((key) => h("kbd", key)),
      ),
    );
  dialog("Keyboard shortcuts", h("dl.shortcuts", keys.map(line)));
}
