#include "probe/assembler.h"

#include <sys/resource.h>
#include <sys/stat.h>

#define FIRST_PID_NAMESPACE 0xeffffffc

void code_emit(struct bpf_code *code, uint8_t operation, uint8_t to, uint8_t from, int offset,
	       int32_t immediate)
{
	code->at[code->len++] = (struct bpf_insn){ .code = operation,
						   .dst_reg = to,
						   .src_reg = from,
						   .off = (int16_t)offset,
						   .imm = immediate };
}

void code_with_number(struct bpf_code *code, uint8_t operation, uint8_t to, int32_t number)
{
	code_emit(code, BPF_ALU64 | BPF_K | operation, to, 0, 0, number);
}

void code_with_register(struct bpf_code *code, uint8_t operation, uint8_t to, uint8_t from)
{
	code_emit(code, BPF_ALU64 | BPF_X | operation, to, from, 0, 0);
}

void code_load_wide(struct bpf_code *code, uint8_t to, uint8_t meaning, uint64_t value)
{
	/* NOLINTNEXTLINE(misc-redundant-expression): two of the parts are 0 */
	code_emit(code, BPF_LD | BPF_DW | BPF_IMM, to, meaning, 0, (int32_t)value);
	code_emit(code, 0, 0, 0, 0, (int32_t)(value >> 32));
}

void code_load(struct bpf_code *code, uint8_t to, struct bpf_place from)
{
	code_emit(code, BPF_LDX | BPF_MEM | BPF_DW, to, from.base, from.offset, 0);
}

void code_store(struct bpf_code *code, struct bpf_place to, uint8_t from)
{
	code_emit(code, BPF_STX | BPF_MEM | BPF_DW, to.base, from, to.offset, 0);
}

void code_store_number(struct bpf_code *code, struct bpf_place to, int32_t number)
{
	code_emit(code, BPF_ST | BPF_MEM | BPF_DW, to.base, 0, to.offset, number);
}

void code_point(struct bpf_code *code, uint8_t to, struct bpf_place at)
{
	code_with_register(code, BPF_MOV, to, at.base);
	code_with_number(code, BPF_ADD, to, at.offset);
}

void code_call(struct bpf_code *code, enum bpf_func_id helper)
{
	code_emit(code, BPF_JMP | BPF_CALL, 0, 0, 0, helper);
}

void code_return(struct bpf_code *code, int32_t result)
{
	code_with_number(code, BPF_MOV, BPF_REG_0, result);
	code_emit(code, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

size_t code_jump_if(struct bpf_code *code, uint8_t test, uint8_t left, int32_t number)
{
	code_emit(code, BPF_JMP | BPF_K | test, left, 0, 0, number);
	return code->len;
}

size_t code_jump_if_register(struct bpf_code *code, uint8_t test, uint8_t left, uint8_t right)
{
	code_emit(code, BPF_JMP | BPF_X | test, left, right, 0, 0);
	return code->len;
}

void code_land(struct bpf_code *code, size_t jump)
{
	code->at[jump - 1].off = (int16_t)(code->len - jump);
}

/* Only the first namespace has a helper that also knows the threads of nested ones. */
void code_store_ids(struct bpf_code *code, struct bpf_place to)
{
	struct stat own = { .st_ino = FIRST_PID_NAMESPACE };

	stat("/proc/self/ns/pid", &own);
	if (own.st_ino == FIRST_PID_NAMESPACE) {
		code_call(code, BPF_FUNC_get_current_pid_tgid);
		code_store(code, to, BPF_REG_0);
		return;
	}
	code_load_wide(code, BPF_REG_1, 0, own.st_dev);
	code_load_wide(code, BPF_REG_2, 0, own.st_ino);
	code_point(code, BPF_REG_3, to);
	code_with_number(code, BPF_MOV, BPF_REG_4, sizeof(struct bpf_pidns_info));
	code_call(code, BPF_FUNC_get_ns_current_pid_tgid);
}

void code_reserve(struct bpf_code *code, int ring, size_t size)
{
	code_load_wide(code, BPF_REG_1, BPF_PSEUDO_MAP_FD, ring);
	code_with_number(code, BPF_MOV, BPF_REG_2, (int32_t)size);
	code_with_number(code, BPF_MOV, BPF_REG_3, 0);
	code_call(code, BPF_FUNC_ringbuf_reserve);
}

void code_submit(struct bpf_code *code, uint8_t entry)
{
	code_with_register(code, BPF_MOV, BPF_REG_1, entry);
	code_with_number(code, BPF_MOV, BPF_REG_2, BPF_RB_NO_WAKEUP);
	code_call(code, BPF_FUNC_ringbuf_submit);
}

/* Before Linux 5.11 libbpf's first call lifts this limit, which the command would inherit. */
int bpf_make_map(const struct libbpf *libbpf, enum bpf_map_type type, uint32_t key_size,
		 uint32_t value_size, uint32_t entries)
{
	struct rlimit limit;
	int fd;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	fd = libbpf->bpf_map_create(type, NULL, key_size, value_size, entries, NULL);
	setrlimit(RLIMIT_MEMLOCK, &limit);
	return MAX(fd, -1);
}

int bpf_load_code(const struct libbpf *libbpf, enum bpf_prog_type type, const struct bpf_code *code)
{
	LIBBPF_OPTS(bpf_prog_load_opts, options,
		    .prog_flags = code->may_sleep ? BPF_F_SLEEPABLE : 0);
	/* The helpers that read memory ask for a licence that the GPL admits. */
	int fd = libbpf->bpf_prog_load(type, NULL, "Dual MIT/GPL", code->at, code->len, &options);

	return MAX(fd, -1);
}
