/* The ways into functions_calls.c, for x86-64.
 *
 * They keep the flags and every register, since a compiler that has seen a function may count on
 * those that it leaves alone. The C code uses no vector register.
 */
#include "functions.h"

.macro save_registers
  push %rbp
  .cfi_adjust_cfa_offset 8
  .cfi_rel_offset %rbp, 0
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  pushfq
  .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
  push %\register
  .endr
  and $-16, %rsp
.endm

.macro restore_registers
  lea -80(%rbp), %rsp
  .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
  pop %\register
  .endr
  popfq
  pop %rbp
  .cfi_def_cfa_register %rsp
  .cfi_adjust_cfa_offset -8
  .cfi_restore %rbp
.endm

  .text
  .globl functions_entry, functions_stubs, functions_landing
  .hidden functions_entry, functions_stubs, functions_landing

/* The stack holds the way back to the trampoline, the function's number and its return address.
 * An unwinder is sent straight to the last, since trampolines have no unwind information. */
  .type functions_entry, @function
functions_entry:
  .cfi_startproc
  .cfi_def_cfa_offset 24
  save_registers
  mov 16(%rbp), %edi
  lea 24(%rbp), %rsi
  call functions_enter
  restore_registers
  ret $8
  .cfi_endproc
  .size functions_entry, . - functions_entry

/* A function returns to a stub, whose entry in functions_returns is the real return address. That
 * never changes, so a stack may be left, copied, resumed or moved to another thread at will.
 *
 * To an unwinder a stub is a frame of no size; functions_unwinding.c has the rest. Its entry is
 * found from its own address: its call leads to functions_exit, and before that, at the end of the
 * stubs, lies the distance from them to their entries. */
#define STUB 0x80, 0, 0x09, 0xf8, 0x1a /* breg16 0, const1s -8, and */
/* dup, deref, lit8, shr, const4u 0xffffffff, and, plus, lit3, minus */
#define TO_END 0x12, 0x06, 0x38, 0x25, 0x0c, 0xff, 0xff, 0xff, 0xff, 0x1a, 0x22, 0x33, 0x1c
#define ENTRY 0x06, 0x22, 0x06 /* deref, plus, deref */
#define DUP 0x12
#define PLUS 0x22
#define RSP 0x77, 0 /* breg7 0 */
  .balign STUB_BYTES
  .type functions_return, @function
functions_return:
  .cfi_startproc
  .cfi_personality 0x9b, functions_personality /* a pointer to it */
  .cfi_escape 0x0f, 25, STUB, TO_END, DUP, ENTRY, RSP, PLUS /* DW_CFA_def_cfa_expression */
  .cfi_escape 0x16, 7, 2, RSP                               /* DW_CFA_val_expression rsp */
  .cfi_escape 0x16, 16, 22, STUB, DUP, TO_END, ENTRY        /* DW_CFA_val_expression rip */
  .skip STUB_BYTES, 0xcc /* an unwinder looks up the byte before a return address */
functions_stubs:
  .rept STUBS
  .byte 0xe8
  .long .Lexit - . - 4
  .byte 0xcc, 0xcc, 0xcc
  .endr
  .cfi_endproc
  .size functions_return, . - functions_return
  .quad functions_returns - functions_stubs

/* The stub's call has put its own end where the return address was, and functions_leave puts the
 * real one there. To an unwinder, the end is as good as the start. */
  .type functions_exit, @function
functions_exit:
.Lexit:
  .cfi_startproc
  save_registers
  lea 8(%rbp), %rdi
  call functions_leave
  restore_registers
  ret
  .cfi_endproc
  .size functions_exit, . - functions_exit

/* Goes on with the exception in rax, as if the call that returns to rdx had thrown it. */
  .type functions_landing, @function
functions_landing:
  push %rdx
  mov %rax, %rdi
  jmp *functions_resume(%rip)
  .size functions_landing, . - functions_landing

  .section .note.GNU-stack, "", @progbits
