// Does what its first argument says. It uses a package that the test makes.

import { shout } from "shouting";
import { arguments as jobArguments } from "wasmgrid:grid/context@0.1.0";

let words;
const mode = () => (words ??= jobArguments())[0];

function check(word) {
  if (word === "boom") throw new RangeError(`cannot handle ${word}`);
}

export function map(line) {
  const [key, value] = line.split(" ");
  if (mode() === "escape") fetch(`http://127.0.0.1:${words[1]}/`);
  if (mode() === "fail_in_map") check(key);
  return [[mode() === "bad_key" ? 7 : key, mode() === "bad_value" ? new Set() : value]];
}

export const reduce = (a, b) => `${a},${b}`;

export function finish(key, total) {
  if (mode() === "fail_in_finish") check(key);
  return shout(total);
}
