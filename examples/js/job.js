// Counts words. glue.js connects these functions to the grid.

/**
 * Gives any number of keys, each with a value.
 * @param {string} line
 * @returns {Iterable<[string, number]>}
 */
export function map(line) {
  // The engine interprets regular expressions, so plain searches are far faster.
  const spaced = line.replaceAll("\t", " ").replaceAll("\f", " ").replaceAll("\r", " ");
  return spaced
    .split(" ")
    .filter(Boolean)
    .map((word) => [word, 1]);
}

/**
 * Merges two values of a key, the earlier first. It must be associative.
 * @param {number} a
 * @param {number} b
 * @returns {number}
 */
export function reduce(a, b) {
  return a + b;
}
