# Loops that measure how much memory a string routine is about to touch. The translator copies them
# to the routine's entry, so that a bad pointer faults there as it would in the routine.
#
# Each is given a pointer in r10 and a limit on characters in r11, beside the routine's arguments.
# It leaves the first byte in r10 and the number of characters in rax, and may change r8, r9, r11
# and the flags. None refers to anything outside itself.

.macro scan name
    .globl weaver_scan_\name
    .hidden weaver_scan_\name
weaver_scan_\name:
    xor eax, eax
.endm

.macro end_scan name
9:  .size weaver_scan_\name, . - weaver_scan_\name
.endm

.macro load to, from, width
.if \width == 1
    movzx \to, byte ptr [\from + rax]
.else
    mov \to, dword ptr [\from + 4 * rax]
.endif
.endm

# Starts a round: ends the scan at the limit, or loads the next character into r8d.
.macro next from, width
1:  cmp rax, r11
    jae 9f
    load r8d, \from, \width
.endm

# Counts the character, and goes round again unless it is the terminator.
.macro until_terminator
    inc rax
    test r8d, r8d
    jnz 1b
.endm

.macro is_wanted width
.if \width == 1
    cmp r8b, sil
.else
    cmp r8d, esi
.endif
.endm

.irp width, 1, 4
scan string_\width
    next r10, \width
    until_terminator
end_scan string_\width

scan source_\width
    next rsi, \width
    until_terminator
end_scan source_\width

scan appended_\width
2:  load r8d, r10, \width
    test r8d, r8d
    jz 1f
    add r10, \width
    jmp 2b
1:  xor r8d, r8d
    cmp rax, r11
    jae 3f
    load r8d, rsi, \width
3:  until_terminator
end_scan appended_\width

scan found_\width
    next r10, \width
    inc rax
    is_wanted \width
    jne 1b
end_scan found_\width

scan found_in_string_\width
    next r10, \width
    xor r9d, r9d
    is_wanted \width
    cmove r8d, r9d
    until_terminator
end_scan found_in_string_\width

scan common_\width
    next rdi, \width
    load r9d, rsi, \width
    cmp r8d, r9d
    mov r9d, 0
    cmovne r8d, r9d
    until_terminator
end_scan common_\width
.endr

scan found_last_1
    add r10, r11
1:  cmp rax, r11
    jae 9f
    dec r10
    inc rax
    cmp byte ptr [r10], sil
    jne 1b
end_scan found_last_1

# Bytes that differ only in bit 5 count as equal, which can only overstate the length.
scan common_caseless_1
    next rdi, 1
    load r9d, rsi, 1
    inc rax
    test r8d, r8d
    jz 9f
    test r9d, r9d
    jz 9f
    xor r8d, r9d
    test r8d, 0xdf
    jz 1b
end_scan common_caseless_1

# Jumps to `inside` or `outside` the set at rsi, for the next character that is no terminator.
.macro look_up inside, outside
1:  load r8d, r10, 1
    inc rax
    test r8d, r8d
    jz 9f
    mov r9, rsi
2:  cmp byte ptr [r9], 0
    je \outside
    inc r9
    cmp byte ptr [r9 - 1], r8b
    jne 2b
    jmp \inside
.endm

scan among_1
    look_up 1b, 9f
end_scan among_1

scan not_among_1
    look_up 9f, 1b
end_scan not_among_1

scan substring_1
    mov r11, r10
1:  xor eax, eax
2:  load r9d, rsi, 1
    test r9d, r9d
    jz 3f
    load r8d, r11, 1
    inc rax
    cmp r8d, r9d
    je 2b
    test r8d, r8d
    jz 3f
    inc r11
    jmp 1b
3:  add rax, r11
    sub rax, r10
end_scan substring_1
