/* One program that generates code: its files, its memory, and which code ran at an address. */
#pragma once

#include "recorder/runtimes/jit/log.h"

#define PRINT_SIZE 64
#define SMALLEST_PAGE 4096

/* The bytes around an address, by which it shows that other code has come to be there. */
struct code_print {
	struct range range; /* empty if they could not be read */
	uint8_t bytes[PRINT_SIZE];
};

/* The hits of one address, during which its code was not seen to change. */
struct visits {
	uint64_t address;
	struct period when;
	struct code_print print;
	uint64_t same_at; /* the code that was hit was still there then; 0 if that is in doubt */
	bool is_replaced;
};

struct runtime {
	struct home home;
	struct code_log map, dump;
	struct tick_clock *ticks;
	int memory;
	bool tried_memory;
	int watch; /* from when it was seen to be writing a line of its map; else -1 */
	bool tried_watch;
	uint64_t read_at;
	struct runtime *parent; /* whose code it has had since `forked_at` */
	uint64_t forked_at;
	size_t ancestors, users;
};

enum verdict {
	VERDICT_OPEN,	 /* more may yet be learned */
	VERDICT_UNKNOWN, /* it can never be known */
	VERDICT_FOUND,
};

/* It has one user, and takes over the home. `started_at` may be 0. NULL when out of memory. */
struct runtime *runtime_new(struct home *home, uint64_t started_at, struct tick_clock *ticks);
void runtime_release(struct runtime *runtime);
/* Brings its files up to that time. False when out of memory. */
bool runtime_read(struct runtime *runtime, uint64_t time);
/* Reads them for the last time, and closes all. Its children can still ask it. */
bool runtime_end(struct runtime *runtime, uint64_t time);
/* The one that names its code. */
const struct code_log *runtime_log(const struct runtime *runtime);

/* False unless all of it could be read. */
bool runtime_peek(struct runtime *runtime, uint64_t address, void *bytes, size_t size);
struct code_print runtime_print(struct runtime *runtime, uint64_t address);
/* Whether they show other code, and not just a call that was patched. */
bool prints_differ(const struct code_print *a, const struct code_print *b);

/* `is_final` says that nothing more will be read. The code lasts until something is. */
enum verdict runtime_judge(struct runtime *runtime, const struct visits *visits, bool is_final,
			   const struct jit_code **code);
