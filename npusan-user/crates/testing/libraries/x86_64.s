.include "macros.s"
.intel_syntax noprefix

function cheap_entry
    push rbp
    pop rbp
cheap_entry.ret: ret
end cheap_entry

function marked
    endbr64
marked.landing: marked.framed: push r15
    pop r15
marked.ret: ret
end marked

function frame_first
    sub rsp, 24
    mov [rsp], rdi
    mov rax, fs:0x28
frame_first.landing: call cheap_entry@PLT
    add rsp, 24
frame_first.ret: ret
end frame_first

function tests_first
    test rdi, rdi
tests_first.landing: tests_first.framed: je 1f
tests_first.ret1: ret
1:  xor eax, eax
tests_first.ret2: rep ret
end tests_first

function changes_argument
    mov r9b, 1
    push rbx
    pop rbx
changes_argument.ret: ret
end changes_argument

function changes_argument_unseen
    cqo
    push rbx
    pop rbx
changes_argument_unseen.ret: ret
end changes_argument_unseen

function changes_pointee
    mov qword ptr [rdi], 0
    push rbx
    pop rbx
changes_pointee.ret: ret
end changes_pointee

function changes_stack_argument
    inc qword ptr [rsp + 8]
changes_stack_argument.landing: jmp helper
end changes_stack_argument

function loops_early
    xor eax, eax
1:  inc eax
    cmp eax, edi
    jne 1b
loops_early.ret: ret
end loops_early

function loops_after_marker
    endbr64
1:  dec edi
    jne 1b
loops_after_marker.ret: ret
end loops_after_marker

function loops_from_cold_part
    sub rsp, 8
2:  test edi, edi
    js loops_from_cold_part.cold
    add rsp, 8
loops_from_cold_part.ret1: ret
end loops_from_cold_part

local helper
    mov eax, 0xc3c3c3c3
changes_stack_argument.ret: tail_calls.ret2: ret
end helper

local loops_from_cold_part.cold
    .cfi_def_cfa_offset 16
    inc edi
    jne 2b
    add rsp, 8
loops_from_cold_part.ret2: ret
end loops_from_cold_part.cold

function tail_calls
    jne helper
tail_calls.ret1: ret
end tail_calls

function switches
    cmp edi, 1
    ja 1f
    lea rdx, [rip + 3f]
    movsxd rax, dword ptr [rdx + rdi * 4]
    add rax, rdx
    notrack jmp rax
1:
switches.ret1: ret
2:  xor eax, eax
switches.ret2: ret
end switches
.section .rodata
3:  .long 1b - 3b, 2b - 3b
.text

function never_returns
    call helper
    ud2
end never_returns

function escapes_by_plt
    jmp cheap_entry@PLT
end escapes_by_plt

function escapes_by_got
    mov rax, [rip + elsewhere@GOTPCREL]
    xor edi, edi
    jmp rax
end escapes_by_got

function escapes_or_returns
    jne 1f
escapes_or_returns.ret: ret
1:  jmp [rip + elsewhere@GOTPCREL]
end escapes_or_returns

function escapes_by_variable
    jmp [rip + variable]
end escapes_by_variable
.data
variable: .quad elsewhere
.text

function escapes_by_pointer
    add rax, rdi
    mov rax, [rax]
    jmp rax
end escapes_by_pointer

function escapes_by_nonsense
    .byte 0x06
    ret
end escapes_by_nonsense
