import { h, patch } from "./dom.js";

const HEIGHT = 32;
const OVERSCAN = 8;

/** Builds a list of any length that renders only its visible rows. The arrow keys move through it. */
export function virtualRows(label, signal, { draw, isChosen, choose, onKey }) {
  let items = [];
  const [sheet, slice] = [h("div.sheet"), h("div")];
  const element = h("div.rows", { tabindex: 0, role: "listbox", "aria-label": label }, sheet);
  sheet.append(slice);

  function render() {
    sheet.style.height = `${items.length * HEIGHT}px`;
    const first = Math.max(0, Math.floor(element.scrollTop / HEIGHT) - OVERSCAN);
    const shown = items.slice(first, first + Math.ceil(element.clientHeight / HEIGHT) + 2 * OVERSCAN);
    slice.style.transform = `translateY(${first * HEIGHT}px)`;
    patch(
      slice,
      shown.map((item, n) => row(item, first + n)),
    );
    element.setAttribute("aria-activedescendant", slice.querySelector("[aria-selected=true]")?.id ?? "");
  }

  function row(item, n) {
    const position = { id: `row-${n}`, "aria-posinset": n + 1, "aria-setsize": items.length };
    const properties = {
      ...position,
      role: "option",
      "aria-selected": isChosen(item),
      onclick: () => choose(item),
    };
    return h("div.row", properties, draw(item));
  }

  element.onkeydown = (event) => {
    const at = items.findIndex(isChosen);
    const moves = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: items.length - 1 };
    const to = moves[event.key];
    if (at >= 0 && to === undefined) onKey?.(event.key, items[at]);
    if (to === undefined) return;
    event.preventDefault();
    if (!items[to]) return;
    const lowest = (to + 1) * HEIGHT - element.clientHeight;
    element.scrollTop = Math.min(to * HEIGHT, Math.max(element.scrollTop, lowest));
    choose(items[to]);
  };
  element.onscroll = render;
  addEventListener("resize", render, { signal });

  function show(newItems) {
    items = newItems;
    render();
  }
  return { element, show };
}
