/* Frames as people write them, for x86 of either size. CFI is 0 for none, or 1 for an empty one. */
#ifdef __x86_64__
#define R(name) %r##name
#define W 8
#define WORD .quad
#else
#define R(name) %e##name
#define W 4
#define WORD .long
#endif

.macro function name
	.text
	.globl \name
	.type \name, @function
\name:
#if CFI
	.cfi_startproc
#endif
.endm

.macro end name
#if CFI
	.cfi_endproc
#endif
	.size \name, . - \name
.endm

function pushes
	push R(bx)
	push R(bp)
	pushf
	xor %ebp, %ebp
	call leaf
	popf
	pop R(bp)
	pop R(bx)
	ret
end pushes

/* Each size uncovers another word of what earlier calls have left. */
function uncovers
	.rept 12
	sub $W, R(sp)
	.endr
	call leaf
	add $12 * W, R(sp)
	ret
end uncovers

function by_lea
	lea -4 * W(R(sp)), R(sp)
	mov R(bp), W(R(sp))
	mov $1, %ebp
	call leaf
	mov W(R(sp)), R(bp)
	lea 4 * W(R(sp)), R(sp)
	ret
end by_lea

function by_negative
	add $-128, R(sp)
	call leaf
	sub $-128, R(sp)
	ret
end by_negative

function by_enter
	enter $32, $0
	call leaf
	leave
	ret
end by_enter

function aligns_by_fp
	push R(bp)
	mov R(sp), R(bp)
	push R(bx)
	and $-64, R(sp)
	sub $64, R(sp)
	call leaf
	lea -W(R(bp)), R(sp)
	pop R(bx)
	pop R(bp)
	ret
end aligns_by_fp

function aligns_by_other
	push R(bx)
	push R(bp)
	mov R(sp), R(bx)
	and $-64, R(sp)
	xor %ebp, %ebp
	call leaf
	mov R(bx), R(sp)
	pop R(bp)
	pop R(bx)
	ret
end aligns_by_other

function aligns_by_slot
	push R(bp)
	mov R(sp), R(ax)
	sub $96, R(sp)
	and $-32, R(sp)
	mov R(ax), 64(R(sp))
	xor %ebp, %ebp
	call leaf
	mov 64(R(sp)), R(sp)
	pop R(bp)
	ret
end aligns_by_slot

function aligns_by_push
	mov R(sp), R(ax)
	and $-32, R(sp)
	push R(ax)
	call leaf
	pop R(sp)
	ret
end aligns_by_push

/* It keeps the size of its frame, not the end. */
function aligns_by_size
	push R(bx)
	mov R(sp), R(bx)
	and $63, R(bx)
	sub R(bx), R(sp)
	call leaf
	add R(bx), R(sp)
	pop R(bx)
	ret
end aligns_by_size

function exchanges
	push R(bx)
	lea -64(R(sp)), R(bx)
	xchg R(bx), R(sp)
	call leaf
	xchg R(bx), R(sp)
	pop R(bx)
	ret
end exchanges

function switches
	push R(bx)
	sub $3 * W, R(sp)
	mov $3, %ebx
1:	jmp *4f(, R(bx), W)
2:	push R(ax)
	call leaf
	pop R(ax)
3:	dec %ebx
	jmp 1b
5:	add $3 * W, R(sp)
	pop R(bx)
	ret
end switches
	.section .rodata
4:	WORD 5b, 3b, 2b, 3b

function jumps
	push R(bx)
	sub $2 * W, R(sp)
	add $2 * W, R(sp)
	pop R(bx)
	jmp pushes
end jumps

function jumps_by_pointer
	push R(bx)
	mov $uncovers, %eax
	pop R(bx)
	jmp *R(ax)
end jumps_by_pointer

function calls_within
	push R(bx)
	call 1f
	call 1f
	pop R(bx)
	ret
1:	push R(bp)
	call leaf
	pop R(bp)
	ret
end calls_within

/* Its callee takes the arguments off. */
function passes
	push R(ax)
	push R(ax)
	call takes
	ret
end passes

function takes
	nop
	ret $2 * W
end takes

function pushes_in_loop
	mov $6, %ecx
1:	sub $W, R(sp)
	dec %ecx
	jnz 1b
	mov $6, %ecx
2:	add $W, R(sp)
	dec %ecx
	jnz 2b
	ret
end pushes_in_loop

/* What follows the call that never returns is a function with a smaller frame. */
function may_abort
	sub $4 * W, R(sp)
	test R(sp), R(sp)
	jz 1f
	call leaf
	add $4 * W, R(sp)
	ret
1:	call abort
end may_abort

function saves_all
#ifdef __x86_64__
	push %fs
	call leaf
	pop %rax
#else
	pusha
	push %es
	xor %ebp, %ebp
	call leaf
	pop %es
	popa
#endif
	ret
end saves_all

/* It leaves by a jump to its return address. */
function pops_return
	push R(bx)
	call leaf
	pop R(bx)
	pop R(cx)
	jmp *R(cx)
end pops_return

/* As Haskell does, it keeps much room, and jumps from one block to the next. */
function runs_blocks
	sub $2048, R(sp)
	mov $2048 / W, %ecx
	xor %eax, %eax
1:	mov R(ax), -W(R(sp), R(cx), W)
	loop 1b
	mov $4f, %eax
	jmp *(R(ax))
	ud2
5:	sub $W, R(sp)
	call leaf
	add $W, R(sp)
	mov $3f, %eax
	jmp *(R(ax))
2:	add $2048, R(sp)
	ret
end runs_blocks
	.section .rodata
3:	WORD 2b
4:	WORD 5b

/* The frame is made first, and the way out is only by a jump. */
function never_returns
	push R(bx)
	sub $4 * W, R(sp)
	call leaf
	call escape
end never_returns

function follows
	add $0, R(ax)
	ret
end follows

	.section .note.GNU-stack, "", @progbits
