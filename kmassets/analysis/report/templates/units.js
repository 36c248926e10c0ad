"use strict";
const byId = (id) => document.getElementById(id);
const { units, counts, frames, sound, example, map } = JSON.parse(byId("data").textContent);
const PAGE = 25;
const best = new Map((map?.best ?? []).map(([unit, row, purity]) => [unit, { phone: map.phones[row][0], purity }]));
const rows = units.map((unit, at) => ({ unit, count: counts[at], ...best.get(unit) }));
const orders = {
  common: (a, b) => b.count - a.count,
  rare: (a, b) => a.count - b.count,
  id: (a, b) => a.unit - b.unit,
  pure: (a, b) => (b.purity ?? -1) - (a.purity ?? -1) || b.count - a.count,
  mixed: (a, b) => (a.purity ?? 2) - (b.purity ?? 2) || b.count - a.count,
};
let first = 0;
let pool;

// The audio is a signed mu-law byte for each sample.
function expand(text) {
  return Float32Array.from(text, (byte) => {
    const level = ((byte.charCodeAt(0) << 24) >> 24) / 127;
    return (Math.sign(level) * (256 ** Math.abs(level) - 1)) / 255;
  });
}

function play(samples, rate) {
  const ascii = (text) => new TextEncoder().encode(text);
  const size = 2 * samples.length;
  const wav = [
    ascii("RIFF"), Uint32Array.of(36 + size), ascii("WAVEfmt "), Uint32Array.of(16), Uint16Array.of(1, 1),
    Uint32Array.of(rate, 2 * rate), Uint16Array.of(2, 16), ascii("data"), Uint32Array.of(size),
    Int16Array.from(samples, (sample) => 32767 * sample),
  ];
  const player = byId("player");
  URL.revokeObjectURL(player.src);
  player.src = URL.createObjectURL(new Blob(wav, { type: "audio/wav" }));
  player.play().catch((error) => { if (error.name !== "AbortError") throw error; });
}

function clipSamples([excerpt, start, stop]) {
  pool ??= atob(sound.audio);
  const [offset, length] = sound.excerpts[excerpt];
  const context = Math.round(sound.context * sound.sampleRate);
  const ramp = sound.sampleRate / 100;
  const from = Math.max(0, start - context);
  const to = Math.min(length, stop + context);
  return expand(pool.slice(offset + from, offset + to)).map((sample, at) => {
    const outside = Math.max(0, start - from - at, from + at - stop);
    return sample * Math.max(0.35, 1 - outside / (3 * ramp)) * Math.min(1, at / ramp, (to - from - at) / ramp);
  });
}

function playClips(clips) {
  const pause = Array(clips.length > 1 ? sound.sampleRate / 4 : 0).fill(0);
  play(clips.flatMap((clip) => [...clipSamples(clip), ...pause]), sound.sampleRate);
}

function addButton(cell, text, title, clips) {
  cell.append(Object.assign(document.createElement("button"), { textContent: text, title, onclick: () => playClips(clips) }));
}

function addRow(body, { unit, count, phone, purity }) {
  const row = body.insertRow();
  const cells = [unit, count.toLocaleString("en"), `${((100 * count) / frames).toPrecision(2)}%`];
  if (map) cells.push(phone ?? "", phone === undefined ? "" : `${Math.round(100 * purity)}%`);
  for (const text of cells) row.insertCell().textContent = text;
  const cell = row.insertCell();
  const clips = sound?.clips[unit] ?? [];
  if (clips.length > 1) addButton(cell, "▶ All", "One after another", clips);
  clips.forEach((clip, number) => {
    const [, , name, speaker, seconds] = sound.excerpts[clip[0]];
    addButton(cell, `▶ ${speaker || number + 1}`, `${name} at ${(seconds + clip[1] / sound.sampleRate).toFixed(2)} s`, [clip]);
  });
}

// Phones may be numbers too, so a link says which of the two it means.
function matches(row, text) {
  const [, kind, name] = /^(?:(unit|phone) )?\s*([^]*)$/.exec(text);
  return !name || (kind !== "phone" && String(row.unit) === name) || (kind !== "unit" && row.phone?.toLowerCase() === name);
}

function show(start) {
  const text = byId("find").value.trim().toLowerCase();
  const found = rows.filter((row) => matches(row, text)).sort(orders[byId("order").value]);
  const body = byId("unit-table").tBodies[0];
  const end = Math.min(start + PAGE, found.length);
  first = start;
  body.replaceChildren();
  for (const row of found.slice(start, end)) addRow(body, row);
  byId("place").textContent = end ? `${start + 1} to ${end} of ${found.length.toLocaleString("en")}` : "No such unit";
  byId("back").disabled = start === 0;
  byId("next").disabled = end === found.length;
}

function find(text) {
  byId("find").value = text;
  show(0);
  byId("units").scrollIntoView();
}

byId("find").oninput = byId("order").onchange = () => show(0);
byId("back").onclick = () => show(first - PAGE);
byId("next").onclick = () => show(first + PAGE);
for (const link of document.querySelectorAll("[data-unit]")) link.onclick = () => find(`unit ${link.dataset.unit}`);
for (const link of document.querySelectorAll("[data-phone]")) link.onclick = () => find(`phone ${map.phones[link.dataset.phone][0]}`);
if (map) {
  const unitAt = ({ offsetX, target }) => map.columns[Math.floor((offsetX / target.width) * map.columns.length)];
  byId("map").onclick = (event) => find(`unit ${unitAt(event)}`);
  byId("map").onmousemove = (event) => {
    const phone = map.phones[Math.floor((event.offsetY / event.target.height) * map.phones.length)];
    event.target.title = `Unit ${unitAt(event)}, phone ${phone?.[0]}`;
  };
}
if (example) byId("play-example").onclick = () => play(expand(atob(example)), 16000);
show(0);
