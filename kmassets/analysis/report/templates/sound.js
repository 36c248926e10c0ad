// Plays clips. `sound.audio` is one pool of signed mu-law bytes. An excerpt is [offset, length, recording, seconds,
// gain in dB], a recording is a place in `lines` and `names`, and a clip is [excerpt, the unit's first sample, its end].
const { sound } = data;
const CLIP_PEAK = 0.7;
let pool;

function expand(text) {
  return Float32Array.from(text, (byte) => {
    const level = ((byte.charCodeAt(0) << 24) >> 24) / 127;
    return (Math.sign(level) * (256 ** Math.abs(level) - 1)) / 255;
  });
}

function play(samples, rate, lines = []) {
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
  Object.assign(byId("playing"), { textContent: lines.join("\n"), hidden: !lines.length });
}

function sourceOf([excerpt, start]) {
  const [, , recording, seconds] = sound.excerpts[excerpt];
  const [name, speaker] = sound.names[recording] ?? [`line ${sound.lines[recording] + 1}`, ""];
  return { name, speaker, seconds: seconds + start / sound.sampleRate };
}

// The context fades to a third, and the whole is brought to one level.
function prepare(clip) {
  pool ??= atob(sound.audio);
  const [excerpt, start, stop] = clip;
  const [offset, length, , , stored] = sound.excerpts[excerpt];
  const context = Math.round(sound.context * sound.sampleRate);
  const ramp = sound.sampleRate / 100;
  const from = Math.max(0, start - context);
  const to = Math.min(length, stop + context);
  const samples = expand(pool.slice(offset + from, offset + to)).map((sample, at) => {
    const outside = Math.max(0, start - from - at, from + at - stop);
    return sample * Math.max(0.35, 1 - outside / (3 * ramp)) * Math.min(1, at / ramp, (to - from - at) / ramp);
  });
  const peak = samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);
  const gain = Math.min(CLIP_PEAK / peak, sound.mostGain / 10 ** (stored / 20));
  const raised = Math.round(stored + 20 * Math.log10(gain));
  const { name, speaker, seconds } = sourceOf(clip);
  const text = [
    `${Math.round((1000 * (stop - start)) / sound.sampleRate)} ms at ${seconds.toFixed(2)} s of ${name}`,
    name.includes(speaker) ? "" : `, speaker ${speaker}`,
    raised > 0 ? `, ${raised} dB louder` : "",
  ];
  return { samples: samples.map((sample) => gain * sample), text: text.join("") };
}

function playClips(unit, clips) {
  const pause = Array(clips.length > 1 ? sound.sampleRate / 4 : 0).fill(0);
  const parts = clips.map(prepare);
  play(parts.flatMap(({ samples }) => [...samples, ...pause]), sound.sampleRate, parts.map(({ text }) => `Unit ${unit}: ${text}`));
}

byId("playing").onclick = () => { byId("playing").hidden = true; };
if (data.example) byId("play-example").onclick = () => play(expand(atob(data.example)), 16000);
