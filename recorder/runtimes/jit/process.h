/* One program that generates code: its files, its memory, and which code ran at an address. */
#pragma once

#include "recorder/runtimes/jit/log.h"

#define FINGERPRINT_SIZE 64
#define SMALLEST_PAGE 4096

/* The bytes around an address, by which it shows that other code has come to be there. */
struct code_fingerprint {
	struct range range; /* empty if they could not be read */
	uint8_t bytes[FINGERPRINT_SIZE];
};

/* The hits of one address, during which its code was not seen to change. */
struct jit_visits {
	uint64_t address;
	struct jit_period when;
	struct code_fingerprint print;
	uint64_t same_at; /* the code that was hit was still there then; 0 if that is in doubt */
	bool is_replaced;
};

struct jit_process {
	struct jit_nsinfo nsinfo;
	struct code_log map, dump;
	struct tick_clock *ticks;
	struct process_memory memory;
	int watch; /* from when it was seen to be writing a line of its map; else -1 */
	bool tried_watch;
	uint64_t read_at;
	struct jit_process *parent; /* whose code it has had since `forked_at` */
	uint64_t forked_at;
	size_t ancestors, users;
};

enum jit_verdict {
	VERDICT_OPEN,	 /* more may yet be learned */
	VERDICT_UNKNOWN, /* it can never be known */
	VERDICT_FOUND,
};

/* It has one user, and takes over `nsinfo`. `started_at` may be 0. NULL when out of memory. */
struct jit_process *jit_process_new(struct jit_nsinfo *nsinfo, uint64_t started_at,
				    struct tick_clock *ticks);
void jit_process_release(struct jit_process *process);
/* Brings its files up to that time. False when out of memory. */
bool jit_process_read(struct jit_process *process, uint64_t time);
/* Reads them for the last time, and closes all. Its children can still ask it. */
bool jit_process_end(struct jit_process *process, uint64_t time);
/* The one to ask about that address. */
const struct code_log *jit_process_log(const struct jit_process *process, uint64_t address);

struct code_fingerprint jit_process_fingerprint(struct jit_process *process, uint64_t address);
/* Whether they show other code, and not just a call that was patched. */
bool fingerprints_differ(const struct code_fingerprint *a, const struct code_fingerprint *b);

/* `is_final` says that nothing more will be read. The code lasts until something is. */
enum jit_verdict jit_process_judge(struct jit_process *process, const struct jit_visits *visits,
				   bool is_final, const struct jit_code **code);
