# The routines that translated code calls. Unless one says otherwise, it is called on the agent's
# stack with the site's number pushed first, the thread's rcx and rsp spilled, and every other
# register and the flags live.

.macro routine name
    .globl \name
    .hidden \name
    .p2align 4
\name:
.endm

# Saves what a step uses and leaves the step's flags in dl. The site is then at rsp+40.
.macro begin_step
    push rax
    lahf
    seto al
    push rax
    push rdx
    push rsi
    mov edx, ecx
    movzx edx, byte ptr [rdx + {SHADOW}]
    movzx edx, byte ptr [rdx + {classes}]
    or dl, byte ptr [rsp + 43]
.endm

.macro end_step
    pop rsi
    pop rdx
    pop rax
    add al, 0x7f
    sahf
    pop rax
.endm

.text

# A step that names the address in rcx without touching it.
routine weaver_event
    begin_step
    and dl, {FREED} - 1
    test dl, {SILENT}
    jz .Lclassified
    jmp .Lreturn

# Logs the address in rcx, but not as a step.
routine weaver_notice
    begin_step
    xor edx, edx
    mov rax, qword ptr [{log_next}]
    cmp rax, {LOG_END}
    jae .Lfull
    jmp .Llog

# A step that touches the address in rcx.
routine weaver_access
    begin_step
.Lclassified:
    test dl, {LOGGED}
    jz .Lcheck
    mov rax, qword ptr [{log_next}]
    cmp rax, {LOG_END}
    jae .Lfull
    mov rsi, qword ptr [{spilled_rsp}]
    cmp rsi, qword ptr [{muted}]
    jbe .Lmuted
.Lcount:
    test dl, byte ptr [{mask}]
    jz .Llog
    sub qword ptr [{budget}], 1
    jb .Ldue
.Llog:
    mov qword ptr [rax], rcx
    mov esi, dword ptr [{callers}]
    mov dword ptr [rax + 12], esi
    mov esi, dword ptr [rsp + 40]
    mov dword ptr [rax + 8], esi
    mov esi, dword ptr [{extra}]
    mov dword ptr [rax + 16], esi
    mov byte ptr [rax + 20], dl
    add rax, 24
    mov qword ptr [{log_next}], rax
.Lcheck:
    test dl, {FREED}
    jnz .Lmaybe_freed
.Lreturn:
    end_step
    ret

.Lmuted:
    test dl, {UNMUTABLE}
    jnz .Lcount
    test dl, {ALWAYS}
    jz .Lcheck
    cmp byte ptr [{next_atomic_is_step}], 0
    jne .Lexcepted
    and dl, 255 - {LOGGED}
    jmp .Llog

# The exception lasts until the step is taken, since the thread may first be stopped before it.
.Lexcepted:
    test dl, byte ptr [{mask}]
    jz .Ltaken
    sub qword ptr [{budget}], 1
    jb .Ldue
.Ltaken:
    mov byte ptr [{next_atomic_is_step}], 0
    jmp .Llog

# The shadow outlives executions, so it is only a hint. The bitmap is rewound, and exact.
.Lmaybe_freed:
    movabs rsi, -{HEAP}
    add rsi, rcx
    movabs rax, {HEAP_BYTES}
    cmp rsi, rax
    jae .Lreturn
    shr rsi, 4
    movabs rax, {FREED_BITS}
    bt qword ptr [rax], rsi
    jc .Lfreed
    mov eax, ecx
    and byte ptr [rax + {SHADOW}], {FREED} - 1
    jmp .Lreturn

.Lfreed:
    mov qword ptr [{target}], rcx
    mov dword ptr [{reason}], {STOP_FREED}
    jmp .Lstop
.Lfull:
    mov dword ptr [{reason}], {STOP_LOG_FULL}
    jmp .Lstop
.Ldue:
    mov qword ptr [{budget}], 0
    mov dword ptr [{reason}], {STOP_DUE}
.Lstop:
    end_step
    jmp .Lleave

# Logs a `Note`. One that follows a step always fits, since the log has a spare record for it.
routine weaver_note
    push rax
    lahf
    seto al
    push rax
    push rdx
    push rsi
    cmp byte ptr [{logs_notes}], 0
    je .Lreturn
    mov rdx, qword ptr [{log_next}]
    cmp rdx, {LOG_END}
    ja .Lfull
    mov rsi, qword ptr [{loaded}]
    mov qword ptr [rdx], rsi
    mov esi, dword ptr [rsp + 40]
    mov dword ptr [rdx + 8], esi
    mov esi, dword ptr [{orderings}]
    mov dword ptr [rdx + 16], esi
    mov byte ptr [rdx + 19], ah
    mov byte ptr [rdx + 20], 0
    add rdx, 24
    mov qword ptr [{log_next}], rdx
    jmp .Lreturn

routine weaver_syscall
    mov dword ptr [{reason}], {STOP_SYSCALL}
    jmp .Lleave

routine weaver_site
    mov dword ptr [{reason}], {STOP_SITE}
    jmp .Lleave

# Jumped to, on the thread's stack, with rcx spilled and the target set.
routine weaver_miss
    mov qword ptr [{spilled_rsp}], rsp
    mov esp, {STACK} - 16
    mov dword ptr [{reason}], {STOP_MISS}

.Lleave:
    pop qword ptr [{resume}]
    pop rcx
    mov dword ptr [{site}], ecx
    mov rcx, qword ptr [{context}]
    pushfq
    pop qword ptr [rcx + 128]
    mov qword ptr [rcx], rax
    mov rax, qword ptr [{spilled_rcx}]
    mov qword ptr [rcx + 8], rax
    mov qword ptr [rcx + 16], rdx
    mov qword ptr [rcx + 24], rbx
    mov rax, qword ptr [{spilled_rsp}]
    mov qword ptr [rcx + 32], rax
    mov qword ptr [rcx + 40], rbp
    mov qword ptr [rcx + 48], rsi
    mov qword ptr [rcx + 56], rdi
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    mov qword ptr [rcx + 8 * \n], r\n
    .endr
    call .Lsave_extended
    call {stopped}
.Lhand_over:
    mov byte ptr [{agents_turn}], 0
    mov ebx, {HANDOVER_YIELDS}
.Lyield:
    cmp byte ptr [{may_yield}], 0
    je .Ltrap
    mov eax, 24
    syscall
    cmp byte ptr [{agents_turn}], 0
    jne weaver_serve
    dec ebx
    jnz .Lyield
.Ltrap:
    mov byte ptr [{trapped}], 1
    int3

# weaverd points a stopped process here to give it a command.
routine weaver_serve
    mov byte ptr [{trapped}], 0
    mov esp, {STACK}
    call {serve}
    jmp .Lhand_over

# The same, for a process that stopped in the subject's own code. rcx is that thread's context.
routine weaver_adopt
    mov esp, {STACK}
    call .Lsave_extended
    jmp weaver_serve

.Lsave_extended:
    mov eax, 0xe7
    xor edx, edx
    xsave64 [rcx + {extended}]
    # Compiled code needs the direction and alignment-check flags clear.
    push 0x202
    popfq
    ret

routine weaver_enter
    mov rcx, qword ptr [{context}]
    mov eax, 0xe7
    xor edx, edx
    xrstor64 [rcx + {extended}]
    push qword ptr [rcx + 128]
    popfq
    mov rax, qword ptr [rcx]
    mov rdx, qword ptr [rcx + 16]
    mov rbx, qword ptr [rcx + 24]
    mov rsp, qword ptr [rcx + 32]
    mov rbp, qword ptr [rcx + 40]
    mov rsi, qword ptr [rcx + 48]
    mov rdi, qword ptr [rcx + 56]
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    mov r\n, qword ptr [rcx + 8 * \n]
    .endr
    mov rcx, qword ptr [rcx + 8]
    jmp qword ptr [{resume}]

# Jumped to, on the thread's stack, by a return that ends a muted call. The target is set.
routine weaver_unmute
    mov byte ptr [{next_atomic_is_step}], 0
    mov qword ptr [{muted}], 0
    mov ecx, dword ptr [{saved_fuel}]
    mov dword ptr [{fuel}], ecx
    movzx ecx, word ptr [{target}]
    mov ecx, dword ptr [rcx * 4 + {JUMPS}]
    add ecx, {CODE}
    jmp rcx

# An ordinary function: the size of the heap block in rdi, or 0. It keeps realloc's arguments.
routine weaver_freed_size
    movabs rcx, -{HEAP} - 4096
    add rcx, rdi
    movabs rax, {HEAP_BYTES} - 4096
    cmp rcx, rax
    mov eax, 0
    jae .Lnot_a_block
    mov rax, qword ptr [rdi - 8]
.Lnot_a_block:
    ret

# One system call and a trap, for processes that share no control block with weaverd any more.
routine weaver_bare_syscall
    syscall
    int3

# The compiler calls these, and the agent links no C library.
routine memcpy
    mov rax, rdi
    mov rcx, rdx
    rep movsb
    ret

routine memset
    mov r8, rdi
    mov eax, esi
    mov rcx, rdx
    rep stosb
    mov rax, r8
    ret
