.include "macros.s"

function cheap_entry
    cbz x0, 1f
cheap_entry.ret1: ret
1:
cheap_entry.ret2: ret
end cheap_entry

function marked
    bti c
marked.landing: marked.framed: mov x0, 1
marked.ret: ret
end marked

function frame_first
    stp x29, x30, [sp, -32]!
    mov x29, sp
    str x19, [sp, 16]
    ldr x19, [x0, 8]
frame_first.landing: bl cheap_entry
    ldp x29, x30, [sp], 32
frame_first.ret: ret
end frame_first

function signs_return_address
    paciasp
signs_return_address.landing: adrp x0, helper
signs_return_address.ret: .inst 0xd65f0bff /* retaa */
end signs_return_address

function tests_first
    cmp x0, 1
tests_first.landing: tests_first.framed: b.eq 1f
1:
tests_first.ret: ret
end tests_first

function changes_argument
    mov w8, 1
    cbz x0, 1f
1:
changes_argument.ret: ret
end changes_argument

function changes_second_of_pair
    ldp x9, x1, [x0]
    cbz x0, 1f
1:
changes_second_of_pair.ret: ret
end changes_second_of_pair

function changes_base
    ldr x9, [x0], 8
    cbz x0, 1f
1:
changes_base.ret: ret
end changes_base

function changes_pointee
    str xzr, [x0]
    cbz x0, 1f
1:
changes_pointee.ret: ret
end changes_pointee

function changes_stack_argument
    str x0, [sp]
changes_stack_argument.landing: b helper
end changes_stack_argument

function loops_early
    mov x9, 0
1:  add x9, x9, 1
    tbz x9, 4, 1b
loops_early.ret: ret
end loops_early

function loops_from_cold_part
    sub sp, sp, 16
2:  tbnz w0, 31, loops_from_cold_part.cold
    add sp, sp, 16
loops_from_cold_part.ret1: ret
end loops_from_cold_part

local helper
changes_stack_argument.ret: tail_calls.ret2: ret
end helper

local loops_from_cold_part.cold
    .cfi_def_cfa_offset 16
    adds w0, w0, 1
    b.ne 2b
    add sp, sp, 16
loops_from_cold_part.ret2: ret
end loops_from_cold_part.cold

function tail_calls
    cbz x0, helper
tail_calls.ret1: ret
end tail_calls

function switches
    cmp w0, 1
    adr x1, 1f
    ldrb w0, [x1, w0, uxtw]
    add x0, x1, w0, sxtb 2
    br x0
1:
switches.ret1: ret
    mov x0, 0
switches.ret2: ret
end switches

function never_returns
    bl helper
    brk 0
end never_returns

function escapes_by_plt
    b cheap_entry
end escapes_by_plt

function escapes_by_got
    adrp x1, :got:elsewhere
    ldr x1, [x1, :got_lo12:elsewhere]
    mov x16, x1
    br x16
end escapes_by_got

function escapes_or_returns
    cbnz x0, 1f
escapes_or_returns.ret: ret
1:  b elsewhere
end escapes_or_returns

function escapes_by_variable
    adrp x16, variable
    ldr x16, [x16, :lo12:variable]
    br x16
end escapes_by_variable
.data
.balign 8
variable: .quad elsewhere
.text

function escapes_by_pointer
    add x16, x0, x1
    ldr x16, [x16]
    br x16
end escapes_by_pointer
