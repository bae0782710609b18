// JSON that keeps its numbers as written. As a double, a 64-bit id would become another id.

const LONG_INTEGER = /(?<![.\d])\d{16}/;

export const parse = (text) => JSON.parse(text, LONG_INTEGER.test(text) ? keepLong : undefined);

/** Reads what a person typed into the field of this name. */
export function parseTyped(text, name) {
  try {
    return JSON.parse(text.trim(), keepAll);
  } catch (error) {
    throw new Error(`${name} must be JSON: ${error.message}`);
  }
}

export const asText = (value) =>
  typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2);

const keepAll = (_, value, { source }) =>
  typeof value === "number" ? JSON.rawJSON(source) : value;

const keepLong = (key, value, context) =>
  Math.abs(typeof value === "number" && value) > Number.MAX_SAFE_INTEGER
    ? keepAll(key, value, context)
    : value;
