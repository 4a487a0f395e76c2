/* Endings of x86_64 functions. `f.check` marks the jump that stands in for the `ret`. */
.intel_syntax noprefix
.include "macros.s"

.macro checked name
    function \name
    call abort@PLT
    mov rdx, [rsp + 8]
    sub rdx, fs:0x28
.endm

.macro done name
    ret
9:  call __stack_chk_fail@PLT
    end \name
.endm

checked pops
pops.check: jne 9f
    add rsp, 0x118
    mov eax, r12d
    pop rbx
    pop r12
done pops

checked leaves
    mov eax, ebx
leaves.check: jne 9f
    mov rbx, [rbp - 8]
    leave
done leaves

checked moves_twice
moves_twice.check: jne 9f
    lea rsp, [rbp - 16]
    mov rcx, rbx
    pop rbx
    mov rax, rcx
    pop r15
    pop rbp
done moves_twice

function as_llvm_does
    mov rcx, fs:0x28
    cmp rcx, [rbp - 8]
as_llvm_does.check: jne 9f
    add rsp, 16
    pop rbp
done as_llvm_does

checked computes_result
    jne 9f
    add eax, 1
    pop rbx
done computes_result

checked loads_result
    jne 9f
    mov eax, [rsp]
    pop rbx
done loads_result

checked pops_result
    jne 9f
    pop rbx
    mov eax, ebx
done pops_result

checked tests_something_else
    test eax, eax
    jne 9f
    pop rbx
done tests_something_else

checked has_a_huge_frame
    jne 9f
    add rsp, 0x10008
done has_a_huge_frame

function can_skip_the_check
    je 1f
    sub rdx, fs:0x28
    jne 9f
    pop rbx
1:
done can_skip_the_check
