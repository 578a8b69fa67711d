/* The BPF programs of wake_probe.h, and what they keep and send. */
#pragma once

#include "probe/assembler.h"
#include "recorder/sources/perf/wake_probe.h"
#include "recorder/sources/ptrace/thread.h"

#define PLACE_BITS 4
#define CHAIN_FRAMES 127
#define COPIED_PAGE 4096
#define MOST_PAGES 17

/* How a wait began. */
struct wait_start {
	uint64_t time;
	uint32_t tid, pid;
	uint64_t place, gap, spacing;
};

/* By the address of the kernel's task. */
struct probed_thread {
	struct wait_start start;
	/* The length, plus 1, from which the wait's end is told. 0 once it is. */
	uint64_t told_from;
	uint64_t registers; /* an address in the kernel */
	uint64_t last_place;
	uint64_t left_at[1 << PLACE_BITS];
};

struct entry_chain {
	int64_t size;
	uint64_t at[CHAIN_FRAMES];
};

/* Each CPU has one to write in. Both programs run with interrupts off. */
struct wake_entry {
	struct wait_start wait; /* all that there is of a switch that was passed over */
	uint64_t woken_at;	/* 0 for a switch */
	uint64_t sent_at;
	struct x86_64_registers call;
	struct entry_chain kernel;
	/* The rest is only there for a thread that is being recorded. */
	uint32_t tid, pid;
	char comm[COMM_SIZE];
	struct x86_64_registers registers;
	struct entry_chain user;
	uint8_t stack[MOST_PAGES * COPIED_PAGE]; /* as far as it goes */
};

/* What the programs are written for. */
struct wake_setup {
	const struct record_target *target;
	pid_t command;			 /* or -1 */
	int pages;			 /* of a stack */
	int threads, debt, drafts, ring; /* maps */
};

typedef void program_writer(struct bpf_code *code, const struct wake_setup *setup);

program_writer wake_write_switching, wake_write_waking, wake_write_forking;
