// Fills the searchable tables. What they show is kept in the address, so that Back, a reload and a link restore it.
const LONGEST_BUTTON = 10;
const n = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${n(number)} ${noun}${number === 1 ? "" : "s"}`;
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const contains = (text, part) => text.toLowerCase().includes(part.toLowerCase());
let state;

// Neither 100% nor 0% is ever the result of rounding.
function percent(part, whole) {
  const share = (100 * part) / whole;
  return `${share < 10 ? Number(share.toPrecision(2)) : part < whole ? Math.min(99, Math.round(share)) : 100}%`;
}

const streams = data.streams.map((stream) => {
  const phones = (stream.phones ?? []).map(([name, frames, spread, units, counts]) => ({ name, frames, spread, units, counts }));
  const rows = new Map(stream.units.map((unit, at) => [unit, { unit, count: stream.counts[at] }]));
  for (const [unit, compared, place, shared] of stream.best ?? []) {
    rows.set(unit, { unit, ...rows.get(unit), phone: phones[place], compared, shared, purity: shared / compared });
  }
  return { ...stream, phones, rows };
});
const current = () => streams.find(({ name }) => name === state.get("stream")) ?? streams[0];

function link(text, changes) {
  const onclick = (event) => {
    event.preventDefault();
    go({ ...changes, "units-page": "" }, "units");
  };
  return make("a", { href: "#units", onclick }, make("bdi", {}, text));
}

// Phones may be numbers too, so a link says which of the two it means.
const phoneLink = ({ name }) => link(name, { units: `phone ${name}`, order: "" });

function clipButtons(stream, { unit, count }) {
  const clips = sound.clips[stream.name ? `${stream.name}:${unit}` : unit] ?? [];
  const button = (text, own) => make("button", { onclick: () => playClips(unit, own) }, `▶ ${text}`);
  const buttons = clips.map((clip, at) => {
    const { speaker } = sourceOf(clip);
    return button(speaker && speaker.length <= LONGEST_BUTTON ? speaker : at + 1, [clip]);
  });
  if (clips.length > 1) buttons.unshift(button("All", clips));
  return make("span", { className: "clips" }, ...(clips.length || !count ? buttons : ["no clip"]));
}

const frames = (row) => row.held ?? row.count ?? 0;
const orders = {
  "": (a, b) => frames(b) - frames(a),
  rare: (a, b) => frames(a) - frames(b),
  id: (a, b) => a.unit - b.unit,
  pure: (a, b) => (b.purity ?? -1) - (a.purity ?? -1) || b.compared - a.compared,
  mixed: (a, b) => (a.purity ?? 2) - (b.purity ?? 2) || b.compared - a.compared,
};

// Case tells phones apart, so it is ignored only where that leaves one.
function findPhone(phones, name) {
  const alike = phones.filter((phone) => phone.name.toLowerCase() === name.toLowerCase());
  return alike.length === 1 ? alike[0] : alike.find((phone) => phone.name === name);
}

function aboutPhone({ name, frames, spread, units, counts }, split) {
  const listed = counts.reduce((sum, count) => sum + count);
  const part = units.length < spread ? ` These ${n(units.length)} hold ${percent(listed, frames)} of them.` : "";
  return `Phone ${name} has ${plural(frames, "frame")} in the reference of ${split}, in ${plural(spread, "unit")}.${part}`;
}

const tables = {
  units(text) {
    const stream = current();
    const [, kind, name] = /^(?:(unit|phone) )?\s*([^]*)$/.exec(text);
    const numbered = kind !== "phone" && /^\d+$/.test(name) && stream.rows.get(Number(name));
    const phone = kind !== "unit" && !numbered && findPhone(stream.phones, name);
    let rows = name ? [numbered].filter(Boolean) : [...stream.rows.values()];
    if (phone) rows = phone.units.map((unit, at) => ({ unit, ...stream.rows.get(unit), held: phone.counts[at] }));
    const columns = [["Unit", ({ unit }) => `${unit}`]];
    if (phone) columns.push([`Frames of phone ${phone.name}`, ({ held }) => [n(held), make("small", {}, percent(held, phone.frames))]]);
    columns.push([`Labels in ${data.split}`, ({ count }) => (count === undefined ? "" : [n(count), make("small", {}, percent(count, stream.frames))])]);
    if (stream.phones.length) {
      const commonest = ({ phone, shared, compared }) =>
        phone ? [phoneLink(phone), make("small", {}, `${percent(shared, compared)} of ${plural(compared, "frame")}`)] : "";
      columns.push([`Commonest phone in ${stream.mapped}`, commonest, "text"]);
    }
    if (sound?.excerpts.length) columns.push(["Clips", (row) => clipButtons(stream, row), "text own-line"]);
    return { rows: rows.sort(orders[state.get("order")] ?? orders[""]), columns, about: phone ? aboutPhone(phone, stream.mapped) : "" };
  },
  phones(text) {
    const exact = (phone) => phone.name === text;
    const largest = ({ units, counts, frames }) => [link(`${units[0]}`, { units: `unit ${units[0]}` }), make("small", {}, percent(counts[0], frames))];
    return {
      rows: current().phones.filter(({ name }) => contains(name, text)).sort((a, b) => exact(b) - exact(a)),
      columns: [["Phone", phoneLink, "text"], ["Frames", ({ frames }) => n(frames)], ["Units", ({ spread }) => n(spread)], ["Commonest unit", largest]],
    };
  },
  speakers: (text) => ({
    rows: data.speakers.rows.filter(([name]) => contains(name, text)),
    columns: [["Speaker", ([name]) => make("bdi", {}, name), "text"], ...data.speakers.splits.map((split, at) => [split, (row) => n(row[at + 1])])],
  }),
  skipped: (text) => ({
    rows: data.skipped.filter((row) => row.some((cell) => contains(cell, text))),
    columns: ["Split", "Input", "Cause"].map((title, at) => [title, (row) => row[at], "text"]),
  }),
};

function fill(name, list) {
  const { rows, columns, about = "" } = tables[name]((state.get(name) ?? "").trim());
  const size = name === "units" ? 20 : 10;
  const last = Math.max(0, Math.ceil(rows.length / size) - 1);
  const page = Math.max(0, Math.min(last, Math.floor(state.get(`${name}-page`)) || 0));
  const shown = rows.slice(size * page, size * (page + 1));
  const line = (tag, content) => make("tr", {}, ...columns.map((column) => make(tag, { className: column[2] ?? "" }, ...[content(column)].flat())));
  const part = (selector) => list.querySelector(selector);
  part("thead").replaceChildren(line("th", ([title]) => title));
  part("tbody").replaceChildren(...shown.map((row) => line("td", ([, cell]) => cell(row))));
  part(".about").textContent = about;
  part(".place").textContent = rows.length ? `${n(size * page + 1)} to ${n(size * page + shown.length)} of ${n(rows.length)}` : "Nothing matches";
  const turn = (by) => () => {
    go({ [`${name}-page`]: page + by || "" });
    list.scrollIntoView({ block: "nearest" });
  };
  Object.assign(part(".previous"), { hidden: !last, disabled: page === 0, onclick: turn(-1) });
  Object.assign(part(".next"), { hidden: !last, disabled: page === last, onclick: turn(1) });
}

function render() {
  for (const control of document.querySelectorAll("[data-key]")) {
    const value = control.dataset.key === "stream" ? current().name : (state.get(control.dataset.key) ?? "");
    if (control.value !== value) control.value = value;
  }
  for (const part of document.querySelectorAll("[data-stream]")) part.hidden = part.dataset.stream !== current().name;
  for (const name in tables) if (byId(`${name}-list`)) fill(name, byId(`${name}-list`));
}

// A jump to a section is a step for Back. Typing and turning pages only amend the present one.
function go(changes, section) {
  for (const [key, value] of Object.entries(changes)) value ? state.set(key, value) : state.delete(key);
  if (section) state.set("at", section);
  history[section ? "pushState" : "replaceState"](null, "", `#${state}`);
  render();
  if (section) byId(section).scrollIntoView();
}

function restore() {
  state = new URLSearchParams(location.hash.slice(1));
  render();
}

for (const control of document.querySelectorAll("[data-key]")) {
  const { key } = control.dataset;
  control.oninput = () => go({ [key]: control.value, [`${key in tables ? key : "units"}-page`]: "" });
}
for (const anchor of document.querySelectorAll("a[href^='#']")) {
  anchor.onclick = (event) => {
    const { unit, phone } = anchor.dataset;
    event.preventDefault();
    if (unit) go({ stream: anchor.closest("[data-of]").dataset.of, units: `unit ${unit}`, "units-page": "" }, "units");
    else if (phone) phoneLink(current().phones[phone]).click();
    else go({}, anchor.getAttribute("href").slice(1));
  };
}
for (const picture of document.querySelectorAll(".map img")) {
  const under = (list, at, size) => list[Math.min(list.length - 1, Math.floor((Math.max(0, at) / size) * list.length))];
  const unitAt = ({ offsetX }) => under(current().map.columns, offsetX, picture.width);
  picture.onclick = (event) => go({ units: `unit ${unitAt(event)}`, "units-page": "" }, "units");
  picture.onmousemove = (event) => {
    picture.title = `Unit ${unitAt(event)}, phone ${current().phones[under(current().map.rows, event.offsetY, picture.height)].name}`;
  };
}
if (byId("strip")) byId("strip").scrollLeft = byId("strip").dataset.onset - 120;
window.onpopstate = restore;
restore();
byId(state.get("at"))?.scrollIntoView();
