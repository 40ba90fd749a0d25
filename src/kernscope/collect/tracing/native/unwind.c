/* From the registers of an interrupted thread to its native frames. Where code has no call frame
 * information the stack ends: a guess could name a caller that is not one.
 */
#define _GNU_SOURCE
#include <string.h>
#include <ucontext.h>

#include "sampler.h"

enum { MOST_VALUES = 16, MOST_OPERATIONS = 4096 };

static void read_registers(const ucontext_t *context, uint64_t *registers) {
  static const int order[REGISTERS] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                       REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                       REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
  for (int i = 0; i < REGISTERS; i++) registers[i] = context->uc_mcontext.gregs[order[i]];
}

static int combine(int code, uint64_t *left, uint64_t right) {
  int64_t a = *left, b = right;
  switch (code) {
    case 0x1a: *left &= right; break;
    case 0x1c: *left -= right; break;
    case 0x1e: *left *= right; break;
    case 0x21: *left |= right; break;
    case 0x22: *left += right; break;
    case 0x24: *left <<= right & 63; break;
    case 0x25: *left >>= right & 63; break;
    case 0x26: *left = a >> (right & 63); break;
    case 0x27: *left ^= right; break;
    case 0x29: *left = a == b; break;
    case 0x2a: *left = a >= b; break;
    case 0x2b: *left = a > b; break;
    case 0x2c: *left = a <= b; break;
    case 0x2d: *left = a < b; break;
    case 0x2e: *left = a != b; break;
    default: return 0;
  }
  return 1;
}

/* A DWARF expression (section 2.5), with `*value` on its stack to begin with. */
static int evaluate(Cursor cursor, const uint64_t *registers, uint64_t *value) {
  uint64_t room[MOST_VALUES + 2] = {0}, *bottom = room + 2, *top = bottom, held;
  uint64_t length = take_unsigned(&cursor), end = cursor.at + length;
  *top = *value;
  for (int count = 0; cursor.at < end; count++) {
    if (count == MOST_OPERATIONS || top < bottom || top == bottom + MOST_VALUES - 1) return 0;
    int code = take(&cursor, 1);
    switch (code) {
      case 0x06: /* deref */
        if (!read_memory(cursor.reader, *top, top, 8)) return 0;
        break;
      case 0x08 ... 0x0f: { /* constants of 1, 2, 4 and 8 bytes, unsigned and signed by turns */
        int bytes = 1 << (code - 8) / 2, spare = 64 - 8 * bytes;
        held = take(&cursor, bytes);
        *++top = code & 1 ? (uint64_t)((int64_t)(held << spare) >> spare) : held;
        break;
      }
      case 0x10: *++top = take_unsigned(&cursor); break;
      case 0x11: *++top = take_signed(&cursor); break;
      case 0x12: top[1] = top[0], top++; break;                         /* dup */
      case 0x13: top--; break;                                          /* drop */
      case 0x14: top[1] = top[-1], top++; break;                        /* over */
      case 0x16: held = top[0], top[0] = top[-1], top[-1] = held; break; /* swap */
      case 0x23: *top += take_unsigned(&cursor); break;
      case 0x28: /* branch if not 0, or always */
      case 0x2f:
        held = (int16_t)take(&cursor, 2);
        if (code == 0x2f || *top--) cursor.at += held;
        break;
      case 0x30 ... 0x4f: *++top = code - 0x30; break;
      case 0x70 ... 0x70 + REGISTERS - 1:
        *++top = registers[code - 0x70] + take_signed(&cursor);
        break;
      case 0x96: break; /* nop */
      default:
        if (!combine(code, top - 1, *top)) return 0;
        top--;
    }
  }
  *value = *top;
  return top >= bottom && !cursor.failed;
}

/* Changes the registers to the caller's. */
static int step(Reader *reader, uintptr_t index, const Rules *rules, uint64_t *registers) {
  uint64_t cfa = registers[rules->cfa_register] + rules->cfa_value, next[REGISTERS];
  if (rules->cfa_is_expression &&
      !evaluate((Cursor){reader, index + rules->cfa_value, 0}, registers, &cfa))
    return 0;
  memcpy(next, registers, sizeof next);
  next[STACK_POINTER] = cfa;
  for (int i = 0; i < REGISTERS; i++) {
    int how = rules->how[i];
    if (how == SAME) continue;
    int64_t value = rules->value[i];
    uint64_t found = how == AT_OFFSET || how == IS_OFFSET ? cfa + value : cfa;
    if (how == UNDEFINED) found = 0;
    if (how == IN_REGISTER) found = (uint64_t)value < REGISTERS ? registers[value] : 0;
    if ((how == AT_EXPRESSION || how == IS_EXPRESSION) &&
        !evaluate((Cursor){reader, index + value, 0}, registers, &found))
      found = 0;
    next[i] = how == AT_OFFSET || how == AT_EXPRESSION ? peek(reader, found, 8) : found;
  }
  int moved = next[RETURN_ADDRESS] != registers[RETURN_ADDRESS] ||
              next[STACK_POINTER] != registers[STACK_POINTER];
  memcpy(registers, next, sizeof next);
  return moved && next[RETURN_ADDRESS];
}

static const Rules *rules_for(Unwinder *unwinder, Reader *reader, const Module *module,
                              uintptr_t address) {
  typeof(&unwinder->kept[0]) kept = &unwinder->kept[mixed(0, address) % RULES_KEPT];
  if (kept->address != address || kept->module != module->number) {
    kept->address = address;
    kept->module = rules_at(reader, module, address, &kept->rules) ? module->number : 0;
  }
  return kept->module ? &kept->rules : NULL;
}

void unwind(Unwinder *unwinder, Reader *reader, const void *context, Stack *stack) {
  uint64_t registers[REGISTERS] = {0};
  read_registers(context, registers);
  stack->depth = stack->whole = 0;
  for (int interrupted = 1; stack->depth < DEEPEST;) {
    /* A return address is that of the instruction after the call, perhaps in the next function. */
    uintptr_t address = registers[RETURN_ADDRESS] - !interrupted;
    const Module *module = module_at(&unwinder->finder, reader, address);
    int depth = stack->depth++;
    stack->frames[depth] = (Frame){.kind = FRAME_NATIVE};
    stack->at[depth] = 0;
    if (!module) return;
    stack->frames[depth].name = module->number;
    stack->frames[depth].place = address - module->bias;
    const Rules *rules = rules_for(unwinder, reader, module, address);
    if (!rules) return;
    stack->whole = rules->how[RETURN_ADDRESS] == UNDEFINED;
    if (stack->whole || !step(reader, module->index, rules, registers)) return;
    interrupted = rules->is_signal;
    stack->at[depth] = interrupted ? 0 : registers[STACK_POINTER];
  }
}
