/* The call frame information of .eh_frame: DWARF 5, section 6.4, as the Linux Standard Base amends
 * it. The compiler's own unwinder takes locks, and faults on information that is wrong.
 */
#define _GNU_SOURCE
#include "sampler.h"

enum { PC_RELATIVE = 0x10, SORTED_TABLE = 0x3b, MOST_REMEMBERED = 4, LONGEST_ENTRY = 1 << 20 };

/* What a group of functions have in common. */
typedef struct {
  uint64_t code_step;
  int64_t data_step;
  uintptr_t program, end;
  int pointers, augmented, is_signal;
} Common;

static uint64_t take_groups(Cursor *cursor, int is_signed) {
  uint64_t value = 0, byte = 0x80;
  int shift = 0;
  for (; byte & 0x80 && shift < 64; shift += 7) value |= ((byte = take(cursor, 1)) & 0x7f) << shift;
  return is_signed && shift < 64 && byte & 0x40 ? value | ~0UL << shift : value;
}

uint64_t take_unsigned(Cursor *cursor) { return take_groups(cursor, 0); }
int64_t take_signed(Cursor *cursor) { return take_groups(cursor, 1); }

static uintptr_t take_pointer(Cursor *cursor, int encoding) {
  uintptr_t base = (encoding & 0x70) == PC_RELATIVE ? cursor->at : 0;
  switch (encoding & 15) {
    case 1: return base + take_unsigned(cursor);
    case 2: return base + take(cursor, 2);
    case 3: return base + take(cursor, 4);
    case 9: return base + take_signed(cursor);
    case 10: return base + (int16_t)take(cursor, 2);
    case 11: return base + (int32_t)take(cursor, 4);
    default: return base + take(cursor, 8);
  }
}

static uintptr_t take_end(Cursor *cursor) {
  uint64_t length = take(cursor, 4);
  cursor->failed |= !length || length > LONGEST_ENTRY;
  return cursor->at + length;
}

/* The entry of the last function that starts at or before the address, or 0. */
static uintptr_t find_entry(Reader *reader, uintptr_t index, uintptr_t address) {
  Cursor cursor = {reader, index, 0};
  uint32_t head = take(&cursor, 4);
  if ((head & 0xff) != 1 || head >> 24 != SORTED_TABLE) return 0;
  take_pointer(&cursor, head >> 8 & 0xff);
  uint64_t low = 0, high = (uint32_t)take_pointer(&cursor, head >> 16 & 0xff);
  while (low < high) {
    uint64_t middle = (low + high) / 2;
    if (index + (int32_t)peek(reader, cursor.at + 8 * middle, 4) <= address) low = middle + 1;
    else high = middle;
  }
  return low ? index + (int32_t)peek(reader, cursor.at + 8 * low - 4, 4) : 0;
}

static int read_common(Cursor cursor, Common *common) {
  *common = (Common){.end = take_end(&cursor)};
  if (take(&cursor, 4)) return 0;
  int version = take(&cursor, 1), count = 0;
  char letters[8];
  while ((letters[count] = take(&cursor, 1)))
    if (++count == sizeof letters) return 0;
  common->code_step = take_unsigned(&cursor);
  common->data_step = take_signed(&cursor);
  if ((version == 1 ? take(&cursor, 1) : take_unsigned(&cursor)) != RETURN_ADDRESS) return 0;
  common->augmented = letters[0] == 'z';
  if (count && !common->augmented) return 0;
  uint64_t extra = common->augmented ? take_unsigned(&cursor) : 0;
  common->program = cursor.at + extra;
  for (int i = 1; i < count; i++) {
    if (letters[i] == 'R') common->pointers = take(&cursor, 1);
    if (letters[i] == 'L') take(&cursor, 1);
    if (letters[i] == 'P') take_pointer(&cursor, take(&cursor, 1));
    if (letters[i] == 'S') common->is_signal = 1;
  }
  return !cursor.failed;
}

static void set(Rules *rules, uint64_t number, int how, int64_t value) {
  if (number < REGISTERS) rules->how[number] = how, rules->value[number] = value;
}

static int32_t skip_expression(Cursor *cursor, uintptr_t index) {
  uintptr_t start = cursor->at;
  uint64_t length = take_unsigned(cursor);
  cursor->at += length % LONGEST_ENTRY;
  return start - index;
}

static int names_register(int code) {
  return (code >= 0x05 && code <= 0x09) || code == 0x0c || code == 0x0d ||
         (code >= 0x10 && code <= 0x16 && code != 0x13) || code == 0x2f;
}

/* Runs the instructions that apply to the first `distance` bytes of a function, and the next. */
static int run(Cursor *cursor, uintptr_t end, const Common *common, uintptr_t index,
               uint64_t distance, Rules *rules) {
  Rules first = *rules, remembered[MOST_REMEMBERED];
  int depth = 0;
  int64_t step = common->data_step;
  for (uint64_t reached = 0; cursor->at < end && reached <= distance && !cursor->failed;) {
    uint64_t code = take(cursor, 1), number = code & 0x3f;
    if (code >= 0x40) code &= 0xc0;
    else if (names_register(code)) number = take_unsigned(cursor);
    switch (code) {
      case 0x00: break;
      case 0x40: reached += number * common->code_step; break;
      case 0x02 ... 0x04: reached += take(cursor, 1 << (code - 2)) * common->code_step; break;
      case 0x80:
      case 0x05: set(rules, number, AT_OFFSET, take_unsigned(cursor) * step); break;
      case 0x11: set(rules, number, AT_OFFSET, take_signed(cursor) * step); break;
      case 0x2f: set(rules, number, AT_OFFSET, -take_unsigned(cursor) * step); break;
      case 0x14: set(rules, number, IS_OFFSET, take_unsigned(cursor) * step); break;
      case 0x15: set(rules, number, IS_OFFSET, take_signed(cursor) * step); break;
      case 0x07: set(rules, number, UNDEFINED, 0); break;
      case 0x08: set(rules, number, SAME, 0); break;
      case 0x09: set(rules, number, IN_REGISTER, take_unsigned(cursor)); break;
      case 0x10: set(rules, number, AT_EXPRESSION, skip_expression(cursor, index)); break;
      case 0x16: set(rules, number, IS_EXPRESSION, skip_expression(cursor, index)); break;
      case 0xc0:
      case 0x06: /* restore */
        if (number < REGISTERS) set(rules, number, first.how[number], first.value[number]);
        break;
      case 0x0a:
        if (depth == MOST_REMEMBERED) return 0;
        remembered[depth++] = *rules;
        break;
      case 0x0b:
        if (!depth) return 0;
        *rules = remembered[--depth];
        break;
      case 0x0c: /* def_cfa, with an offset, a signed one, or the one that it had */
      case 0x12:
      case 0x0d:
        if (number >= REGISTERS) return 0;
        rules->cfa_register = number, rules->cfa_is_expression = 0;
        if (code == 0x0c) rules->cfa_value = take_unsigned(cursor);
        if (code == 0x12) rules->cfa_value = take_signed(cursor) * step;
        break;
      case 0x0e: rules->cfa_value = take_unsigned(cursor); break;
      case 0x13: rules->cfa_value = take_signed(cursor) * step; break;
      case 0x0f:
        rules->cfa_value = skip_expression(cursor, index), rules->cfa_is_expression = 1;
        break;
      case 0x2e: take_unsigned(cursor); break; /* the size of the arguments */
      default: return 0;
    }
  }
  return !cursor->failed;
}

int rules_at(Reader *reader, const Module *module, uintptr_t address, Rules *rules) {
  Cursor entry = {reader, find_entry(reader, module->index, address), 0};
  uintptr_t end = take_end(&entry), common_at = entry.at;
  common_at -= take(&entry, 4);
  Common common;
  if (entry.failed || !read_common((Cursor){reader, common_at, 0}, &common)) return 0;
  uint64_t distance = address - take_pointer(&entry, common.pointers);
  if (distance >= take_pointer(&entry, common.pointers & 15)) return 0;
  if (common.augmented) skip_expression(&entry, 0);
  *rules = (Rules){.is_signal = common.is_signal};
  Cursor shared = {reader, common.program, 0};
  return run(&shared, common.end, &common, module->index, 0, rules) &&
         run(&entry, end, &common, module->index, distance, rules);
}
