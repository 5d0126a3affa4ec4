// Turns the batches of wit/map-reduce.wit into calls of the functions in job.js.

import { memoryLimit } from "wasmgrid:grid/context@0.1.0";
import * as functions from "./job.js";

/** @typedef {{ bytes: Uint8Array, lengths: Uint32Array }} Column */
/** @typedef {{ keys: Column, values: Column }} Pairs */
/** @typedef {{ keys: Column, counts: Uint32Array, values: Column }} Groups */

/**
 * @type {{
 *   map: (line: string) => Iterable<[string, any]>,
 *   reduce: (a: any, b: any) => any,
 *   finish?: (key: string, total: any) => any,
 * }}
 */
const job = functions;

// The engine has no TextEncoder. These go by way of a string with a character for each byte.
/** @type {(text: string) => string} */
const toUtf8 = (text) => unescape(encodeURIComponent(text.toWellFormed()));
/** @type {(bytes: string) => string} */
const fromUtf8 = (bytes) => decodeURIComponent(escape(bytes));

/** @type {(column: Column) => string[]} */
function split({ bytes, lengths }) {
  let whole = "";
  for (let start = 0; start < bytes.length; start += 8192) {
    whole += Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + 8192));
  }
  const isAscii = fromUtf8(whole).length === whole.length;
  let end = 0;
  const texts = Array.from(lengths, (length) => whole.slice(end, (end += length)));
  return isAscii ? texts : texts.map(fromUtf8);
}

/** @type {(texts: string[]) => Column} */
function join(texts) {
  const encoded = texts.map(toUtf8);
  const whole = encoded.join("");
  const bytes = new Uint8Array(whole.length);
  for (let index = 0; index < whole.length; index++) bytes[index] = whole.charCodeAt(index);
  return { bytes, lengths: new Uint32Array(encoded.map((text) => text.length)) };
}

/**
 * Refuses what JSON would silently change, such as NaN, a Set or a Date.
 * @this {any}
 * @param {string} name
 * @param {any} value
 */
function plainOnly(name, value) {
  const own = this[name];
  const isPlain =
    own === null ||
    Number.isFinite(own) ||
    [String, Boolean, Array, Object].includes(own?.constructor);
  if (!isPlain) throw new TypeError(`a value must be plain JSON, and this has ${String(own)}`);
  return value;
}

/** @type {(value: any) => string} */
const encode = (value) => (Number.isFinite(value) ? `${value}` : JSON.stringify(value, plainOnly));

/** @type {<T, U>(items: ArrayLike<T>, step: (item: T, index: number) => U, named?: boolean) => U[]} */
function each(items, step, named = true) {
  let index = 0;
  try {
    return Array.from(items, (item, at) => step(item, (index = at)));
  } catch (error) {
    const stack = error instanceof Error ? error.stack : "";
    throw { message: `${String(error)}\n${stack}`, index: named ? index : null };
  }
}

// A call into the grid costs far more than a Map, so equal keys are first merged here.
/** @type {Map<string, any>} */
const totals = new Map();
let mergedText = 0;

/** @type {(lines: string) => Pairs} */
export function map(lines) {
  each(lines.split("\n").slice(0, -1), (line) => {
    // With no JIT, indexing is several times faster than iterating or destructuring.
    const given = job.map(line);
    const pairs = Array.isArray(given) ? given : [...given];
    for (let index = 0; index < pairs.length; index++) {
      const key = pairs[index][0];
      const value = pairs[index][1];
      if (typeof key !== "string") throw new TypeError(`the key ${String(key)} is not a string`);
      if (value === undefined) throw new TypeError(`the key ${key} has no value`);
      const total = totals.get(key);
      totals.set(key, total === undefined ? value : job.reduce(total, value));
    }
  });
  const memory = Number(memoryLimit());
  mergedText += lines.length;
  if (lines && totals.size < memory / 1000 && mergedText < memory / 32) {
    return { keys: join([]), values: join([]) };
  }
  const values = each([...totals.values()], encode, false);
  const pairs = { keys: join([...totals.keys()]), values: join(values) };
  totals.clear();
  mergedText = 0;
  return pairs;
}

/**
 * Reduces the values of each group, those of the first onto `first` if that has one.
 * @type {(groups: Groups, first: any[]) => any[]}
 */
function fold({ counts, values }, first) {
  const texts = split(values);
  let end = 0;
  return each(counts, (count, index) => {
    const own = texts.slice(end, (end += count)).map((text) => JSON.parse(text));
    return (index ? own : [...first, ...own]).reduce((a, b) => job.reduce(a, b));
  });
}

/** @type {(groups: Groups) => Column} */
export function combine(groups) {
  return join(each(fold(groups, []), encode));
}

/** @type {any[]} */
let unfinished = [];

/** @type {(groups: Groups, continues: boolean) => Pairs} */
export function reduce(groups, continues) {
  const results = fold(groups, unfinished);
  unfinished = continues ? results.splice(-1) : [];
  const keys = split(groups.keys).slice(0, results.length);
  const texts = each(results, (total, index) => {
    const value = job.finish ? job.finish(keys[index], total) : total;
    return typeof value === "string" ? value : encode(value);
  });
  return { keys: join(keys), values: join(texts) };
}
