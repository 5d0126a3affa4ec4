// Turns the batches of wit/map-reduce.wit into calls of the functions in job.c.
//
// The structs follow the component model's canonical ABI, so that no bindings need generating.

#include "glue.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT(name) __attribute__((export_name(name)))
#define IMPORT(name) __attribute__((import_module("wasmgrid:grid/context@0.1.0"), import_name(name)))

typedef struct {
  char *bytes;
  size_t len;
  uint32_t *lengths;
  size_t count;
} column;

// The result of every export. That of `combine` has only the first column.
static struct {
  bool is_failure;
  union {
    column columns[2];
    struct {
      bytes message;
      bool has_index;
      uint32_t index;
    };
  };
} result;

// The columns that are being filled, which keep their memory from call to call.
static struct {
  column own;
  size_t room, length_room;
} built[2];
static char problem[4096];

EXPORT("cabi_realloc") void *resize(void *old, size_t old_size, size_t align, size_t size) {
  (void)old_size, (void)align;
  void *resized = realloc(old, size ? size : 1);
  if (!resized) {
    abort();
  }
  return resized;
}

// Adds an item to a column, and returns where its bytes go. One more byte is free after them.
static inline char *add(int side, size_t len) {
  column *own = &built[side].own;
  if (own->len + len >= built[side].room) {
    own->bytes = resize(own->bytes, 0, 1, built[side].room = 2 * (own->len + len + 1));
  }
  if (own->count == built[side].length_room) {
    built[side].length_room = 2 * own->count + 1;
    own->lengths = resize(own->lengths, 0, 4, built[side].length_room * sizeof(uint32_t));
  }
  own->lengths[own->count++] = len;
  own->len += len;
  return own->bytes + own->len - len;
}

static void *finish_call(uint32_t index) {
  result.is_failure = problem[0];
  for (int side = 0; side < 2; side++) {
    result.columns[side] = built[side].own;
    built[side].own.len = built[side].own.count = 0;
  }
  if (result.is_failure) {
    result.message = (bytes){problem, strlen(problem)};
    result.has_index = true, result.index = index;
  }
  return &result;
}

static void pass_on(bytes key, value one) {
  memcpy(add(0, key.len), key.data, key.len);
  memcpy(add(1, sizeof one), &one, sizeof one);
}

// A pair costs far more in the grid than here, so a short key's values are first merged in a slot,
// until another key takes it. A key's last byte is its length plus one, and 0 in a free slot.
typedef struct {
  uint64_t key[2];
  value total;
} slot;
static slot slots[(4 << 20) / sizeof(slot) + 1];
static const size_t slot_count = sizeof slots / sizeof(slot);

static void vacate(slot *own) {
  if (own->key[1]) {
    pass_on((bytes){(char *)own->key, (own->key[1] >> 56) - 1}, own->total);
    own->key[1] = 0;
  }
}

void emit(bytes key, value one) {
  if (key.len > 15) {
    pass_on(key, one);
    return;
  }
  uint64_t low = 0, high = (uint64_t)(key.len + 1) << 56;
  for (size_t at = 0; at < key.len; at++) {
    const uint64_t byte = (uint64_t)(uint8_t)key.data[at] << (at % 8 * 8);
    low |= at < 8 ? byte : 0, high |= at < 8 ? 0 : byte;
  }
  const uint64_t odd = 0x9e3779b97f4a7c15, mixed = (low * odd ^ high) * odd;
  slot *own = &slots[(mixed >> 32) * slot_count >> 32];
  if (own->key[0] == low && own->key[1] == high) {
    own->total = reduce(own->total, one);
  } else {
    vacate(own);
    *own = (slot){{low, high}, one};
  }
}

void fail_at(const char *function, const char *file, int line, const char *message, ...) {
  char text[sizeof problem / 2];
  va_list arguments;
  va_start(arguments, message);
  vsnprintf(text, sizeof text, message, arguments);
  va_end(arguments);
  if (!problem[0]) {
    snprintf(problem, sizeof problem, "%s\n  in %s at %s:%d", text, function, file, line);
  }
  // The message must be UTF-8, and it may have been cut, or quote any bytes.
  for (char *at = problem; *at; at++) {
    *at = *at & 0x80 ? '?' : *at;
  }
}

IMPORT("arguments") void import_arguments(void *list);
IMPORT("input-path") void import_input_path(bytes *path);

bytes argument(size_t index) {
  static struct {
    bytes *words;
    size_t count;
  } list;
  if (!list.words) {
    import_arguments(&list);
  }
  return index < list.count ? list.words[index] : (bytes){NULL, 0};
}

static bytes path;

bytes input_path(void) {
  if (!path.data) {
    import_input_path(&path);
  }
  return path;
}

EXPORT("map") void *export_map(char *lines, size_t len) {
  uint32_t index = 0;
  for (char *line = lines, *end; line < lines + len && !problem[0]; line = end + 1, index++) {
    end = memchr(line, '\n', lines + len - line);
    map((bytes){line, end - line});
  }
  for (size_t at = 0; len == 0 && at < slot_count; at++) {
    vacate(&slots[at]);
  }
  free(lines), free((void *)path.data), path.data = NULL;
  return finish_call(index - 1);
}

// Reduces `count` values onto `total`, or onto the first of them if `total` is not `started`.
static void fold(value *total, bool started, const char **values, uint32_t count) {
  for (value next; count--; *values += sizeof next, started = true) {
    memcpy(&next, *values, sizeof next);
    *total = started ? reduce(*total, next) : next;
  }
}

// The record `groups`, field by field.
#define GROUPS                                                                                     \
  char *keys, size_t, uint32_t *key_lengths, size_t, uint32_t *counts, size_t groups,              \
      char *values, size_t, uint32_t *value_lengths, size_t
#define FREE_GROUPS free(keys), free(key_lengths), free(counts), free(values), free(value_lengths)

EXPORT("combine") void *export_combine(GROUPS) {
  const char *next = values;
  uint32_t index = 0;
  for (value total; index < groups && !problem[0]; index++) {
    fold(&total, false, &next, counts[index]);
    memcpy(add(0, sizeof total), &total, sizeof total);
  }
  FREE_GROUPS;
  return finish_call(index - 1);
}

EXPORT("reduce") void *export_reduce(GROUPS, bool continues) {
  static value total;
  static bool is_unfinished;
  const char *key = keys, *next = values;
  uint32_t index = 0;
  for (; index < groups && !problem[0]; key += key_lengths[index++]) {
    fold(&total, is_unfinished, &next, counts[index]);
    is_unfinished = continues && index == groups - 1;
    if (!is_unfinished) {
      const size_t len = format(NULL, 0, total);
      memcpy(add(0, key_lengths[index]), key, key_lengths[index]);
      format(add(1, len), len + 1, total);
    }
  }
  FREE_GROUPS;
  return finish_call(index - 1);
}
