// Figures as people read them.

const NOTHING = "–";
const numbers = new Intl.NumberFormat();
const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const now = () => Date.now() / 1000;

export const count = (number) => numbers.format(number);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const moment = (time) => moments.format(time * 1000);

export const percent = (rate) => (rate === null ? NOTHING : `${Math.floor(rate * 1000) / 10}%`);

export function tokens(usage) {
  const total = usage.input_tokens + usage.output_tokens;
  return total ? count(total) : NOTHING;
}

export const cost = ({ cost }) => (cost ? `$${cost.toFixed(cost < 1 ? 4 : 2)}` : NOTHING);

export function duration(seconds) {
  if (seconds === null) return NOTHING;
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${days} d ${hours % 24} h`;
}

export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
