/* First instructions that must be moved or refused. Each function turns 5 into its own number. */
.macro function name
  .globl \name
  .type \name, @function
  .balign 16
\name:
  .cfi_startproc
.endm
.macro end name
  .cfi_endproc
  .size \name, . - \name
.endm

  .data
value: .long 10
pointer: .quad helper
  .text

function helper
  lea 100(%rdi), %eax
  nop; nop; ret
end helper

function relative_operand
  cmpl $10, value(%rip)
  sete %al
  movzbl %al, %eax
  ret
end relative_operand

function short_branch
  test %edi, %edi
  jg 1f
  xor %eax, %eax
  ret
1:mov $2, %eax
  ret
end short_branch

function first_call
  call helper
  inc %eax
  ret
end first_call

function call_by_pointer
  call *pointer(%rip)
  add $2, %eax
  ret
end call_by_pointer

function only_jump
  {disp32} jmp helper
end only_jump

function marked
  endbr64
  mov $7, %eax
  ret
end marked

function small
  mov %edi, %eax
  ret
end small

function early_loop
  xor %eax, %eax
1:add %edi, %eax
  dec %edi
  jnz 1b
  ret
end early_loop

function loop_to_start
1:dec %edi
  mov %edi, %eax
  jnz 1b
  ret
end loop_to_start

function from_cold
  xor %eax, %eax
.Lwarm:
  inc %eax
  dec %edi
  {disp32} jnz from_cold.cold
  ret
end from_cold

function by_table
  xor %eax, %eax
.Lagain:
  add $3, %eax
  dec %edi
  setz %cl
  movzbl %cl, %ecx
  lea .Ltable(%rip), %rdx
  movslq (%rdx, %rcx, 4), %rcx
  add %rdx, %rcx
  jmp *%rcx
.Ldone:
  ret
end by_table

function by_label
  xor %eax, %eax
.Lonce_more:
  add $4, %eax
  dec %edi
  jz 1f
  jmp *.Llabel(%rip)
1:ret
end by_label

function counted_jump
  mov %edi, %ecx
  jrcxz 1f
  mov $9, %eax
1:ret
end counted_jump

  .globl undescribed
  .type undescribed, @function
undescribed:
  mov $11, %eax
  ret
  .size undescribed, . - undescribed

function untouched
  .byte 0x0f, 0x1f, 0x44, 0, 0
  ret
end untouched

/* Gives 1 if a call leaves the carry flag and every scratch register as they were. */
function registers
  .set n, 0
  .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
  .set n, n + 1
  mov $n, %\register
  .endr
  .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  pcmpeqd %xmm\i, %xmm\i
  .endr
  stc
  call untouched
  jnc 1f
  .set n, 0
  .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
  .set n, n + 1
  cmp $n, %\register
  jne 1f
  .endr
  .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  pmovmskb %xmm\i, %eax
  cmp $0xffff, %eax
  jne 1f
  .endr
  mov $1, %eax
  ret
1:xor %eax, %eax
  ret
end registers

function from_cold.cold
  {disp32} jmp .Lwarm
end from_cold.cold

function main
  push %rbx
  .cfi_adjust_cfa_offset 8
  .irp name, registers, relative_operand, short_branch, first_call, call_by_pointer, only_jump, \
    marked, small, early_loop, loop_to_start, from_cold, by_table, by_label, counted_jump, \
    undescribed
  mov $5, %edi
  call \name
  mov %eax, %esi
  lea .Lformat(%rip), %rdi
  xor %eax, %eax
  call printf@PLT
  .endr
  xor %eax, %eax
  pop %rbx
  .cfi_adjust_cfa_offset -8
  ret
end main

  .data
  .balign 8
.Llabel: .quad .Lonce_more
  .section .rodata
  .balign 4
.Ltable: .long .Lagain - .Ltable, .Ldone - .Ltable
.Lformat: .string "%d "
  .section .note.GNU-stack, "", @progbits
