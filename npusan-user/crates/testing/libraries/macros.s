/* `function f` starts an exported function and `end f` ends it. Inside, the labels `f.landing`
   and `f.framed` mark the expected landings, which are otherwise the entry, and each label that
   starts with `f.ret` marks an expected return. */
.macro function name
    .globl \name
    local \name
.endm

.macro local name
    .type \name, %function
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

    .data
    .globl datum
    .type datum, %object
datum:
    .quad 0
    .size datum, 8

    .text
    .globl chosen_at_load
    .type chosen_at_load, %gnu_indirect_function
chosen_at_load:
    ret
