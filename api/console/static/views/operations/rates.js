import { path, request } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { dialog, field } from "../../lib/forms.js";
import { badge, table } from "../../lib/components.js";

export const rates = {
  title: "Rates",
  about: "How often an entry, a tool or a model may be called.",
  half: true,
  every: 10_000,
  async draw({ get, reload }) {
    const { items } = await get("rates");
    const button = (rate) =>
      h(
        "button.small",
        { "aria-label": `Change ${rate.name}`, onclick: () => change(rate, reload) },
        "Change",
      );
    const columns = [
      ["Name", ({ name }) => h("span.truncate.mono", { title: name }, name), "wide"],
      ["Rate", inForce],
      ["Waiting", ({ waiting }) => number(waiting), "figure"],
      ["", button, "figure"],
    ];
    return h(
      "div.capped",
      table(
        columns,
        items.toSorted((a, b) => !a.rate - !b.rate),
      ),
    );
  },
};

function inForce({ rate, declared, share }) {
  return [
    rate ?? h("span.muted", "No limit"),
    rate !== declared && [
      " ",
      h("span.tag", { title: `The app declares ${declared ?? "no limit"}` }, "changed"),
    ],
    share < 1 && [" ", badge("waiting", `Slowed to ${Math.round(100 * share)}%`)],
  ];
}

function change({ name, rate, declared }, reload) {
  const input = h("input", { name: "rate", value: rate, placeholder: "10/s", required: true });
  const content = field(
    "Rate",
    input,
    `It holds across restarts. The app declares ${declared ?? "no limit"}.`,
  );
  const reset = h("button", { value: "reset", formnovalidate: true }, "Reset");
  dialog(`Rate of ${name}`, content, [h("button.primary", "Save"), reset], async (json, { value }) => {
    await (value === "reset"
      ? request("DELETE", path`rates/${name}`)
      : request("PUT", path`rates/${name}`, { json }));
    reload();
  });
}
