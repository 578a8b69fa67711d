/* Writes small BPF programs. */
#pragma once

#include "probe/libbpf.h"

#define MOST_INSTRUCTIONS 1024
#define FRAME BPF_REG_10

struct bpf_code {
	struct bpf_insn at[MOST_INSTRUCTIONS];
	size_t len;
	bool may_sleep;
};

/* A place in memory, as a program has it. */
struct bpf_place {
	uint8_t base;
	int offset;
};

#define PLACE(register, at) ((struct bpf_place){ .base = (register), .offset = (int)(at) })

void code_emit(struct bpf_code *code, uint8_t operation, uint8_t to, uint8_t from, int offset,
	       int32_t immediate);
/* All of these work on 64 bits. */
void code_with_number(struct bpf_code *code, uint8_t operation, uint8_t to, int32_t number);
void code_with_register(struct bpf_code *code, uint8_t operation, uint8_t to, uint8_t from);
/* `meaning` is 0, or such as BPF_PSEUDO_MAP_FD. */
void code_load_wide(struct bpf_code *code, uint8_t to, uint8_t meaning, uint64_t value);
void code_load(struct bpf_code *code, uint8_t to, struct bpf_place from);
void code_store(struct bpf_code *code, struct bpf_place to, uint8_t from);
void code_store_number(struct bpf_code *code, struct bpf_place to, int32_t number);
void code_point(struct bpf_code *code, uint8_t to, struct bpf_place at);
void code_call(struct bpf_code *code, enum bpf_func_id helper);
void code_return(struct bpf_code *code, int32_t result);

/* These jump forward, to where code_land() is called with their result. */
size_t code_jump_if(struct bpf_code *code, uint8_t test, uint8_t left, int32_t number);
size_t code_jump_if_register(struct bpf_code *code, uint8_t test, uint8_t left, uint8_t right);
void code_land(struct bpf_code *code, size_t jump);

/* Puts the current tid and pid there, in 32 bits each, as our own pid namespace has them. */
void code_store_ids(struct bpf_code *code, struct bpf_place to);
/* Gives room of that size in r0, or 0. */
void code_reserve(struct bpf_code *code, int ring, size_t size);
void code_submit(struct bpf_code *code, uint8_t entry);

/* These two give a descriptor, or -1 and errno. */
int bpf_make_map(const struct libbpf *libbpf, enum bpf_map_type type, uint32_t key_size,
		 uint32_t value_size, uint32_t entries);
int bpf_load_code(const struct libbpf *libbpf, enum bpf_prog_type type,
		  const struct bpf_code *code);
