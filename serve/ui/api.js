// The REST API, and the token that opens it.

import { parse } from "./json.js";

const TOKEN = "shoal-token";

export class Refused extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const get = async (path, parameters, signal) =>
  read(await request("GET", path + query(parameters), undefined, signal));

export const post = async (path, body) => read(await request("POST", path, body));

export const download = async (path) => (await request("GET", path)).blob();

export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;

/** A query string, without the parameters that are empty. */
export function query(parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Yields a job's events in batches. EventSource would not do: it cannot send a token. */
export async function* events(id, after, signal) {
  const response = await request("GET", `${jobPath(id)}/events?after=${after}`, undefined, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  yield []; // says that it is connected, since a waiting job may have no news for days
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice(6)));
  }
}

/** The token that a code buys expires, so the browser's other tabs may share it. */
export async function signInWithCode(code) {
  const { token } = await post("sign-in", { code });
  forgetToken();
  localStorage.setItem(TOKEN, token);
}

/** A pasted token may last for ever, so it goes when the tab closes. */
export async function signInWithToken(token) {
  await request("GET", "me", undefined, undefined, token);
  sessionStorage.setItem(TOKEN, token);
}

export async function signOut(caller) {
  const cameFromCode = !sessionStorage.getItem(TOKEN);
  try {
    if (cameFromCode) await request("DELETE", `tokens/${encodeURIComponent(caller.name)}`);
  } finally {
    forgetToken();
  }
}

export const storedToken = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

function forgetToken() {
  sessionStorage.removeItem(TOKEN);
  localStorage.removeItem(TOKEN);
}

async function request(method, path, body, signal, token = storedToken()) {
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const options = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(`../api/${path}`, options);
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null); // a proxy's error is not JSON
  const message = refusal?.error?.message ?? `The server answered ${response.status}.`;
  throw new Refused(message, response.status);
}

const read = async (response) => parse(await response.text());
