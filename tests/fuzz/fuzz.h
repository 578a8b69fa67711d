/*
 * Fuzz targets. Each is a file here that ends in FUZZ_TARGET() and is listed in local.mk. Two
 * drivers run them: libfuzzer.c, which is guided by coverage, and replay.c, which needs no clang.
 * A target aborts if something that must hold does not; the sanitizers find the rest.
 */
#pragma once

#include <stdio.h>

#include "base/cursor.h"
#include "base/error.h"
#include "base/io.h"

struct seeds {
	struct buffer *at;
	size_t len, cap;
};

struct fuzz_target {
	const char *name;
	void (*run)(struct cursor in);
	void (*sow)(struct seeds *seeds);
	unsigned rounds; /* of mutation in `make check-fuzz`, which should take about a second */
	struct fuzz_target *next;
};

/* In the order of their names. */
extern struct fuzz_target *fuzz_targets;

void fuzz_register(struct fuzz_target *target);
const struct fuzz_target *fuzz_find(const char *name);

/* For a file that defines run() and sow(). */
#define FUZZ_TARGET(title, count)                                                                  \
	__attribute__((constructor)) static void register_target(void)                             \
	{                                                                                          \
		static struct fuzz_target target = {                                               \
			.name = (title), .run = run, .sow = sow, .rounds = (count)                 \
		};                                                                                 \
		fuzz_register(&target);                                                            \
	}

#define INSIST(condition) ((condition) ? (void)0 : fuzz_abort(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_abort(const char *file, int line, const char *condition);

/* Makes the scratch folder, and points the cache there and away from any server. */
void fuzz_prepare(void);
const char *fuzz_folder(void);
/* Output that goes nowhere, and a listener that reads what it is told. */
extern FILE *fuzz_out;
extern const struct listener fuzz_listener;
/* Reads every byte, so that ASan judges them. */
void fuzz_touch(const void *data, size_t size);
void fuzz_touch_string(const char *string);
/* Insists that what a recorder wrote is a whole trace. */
void fuzz_check_trace(int fd);

/* Inputs that have parts keep them apart with this. Unlike a length, it survives an insertion. */
#define PART "\xf5|\xf5"

struct cursor fuzz_part(struct cursor *in);
/* A copy with a NUL behind it, to be freed. */
char *fuzz_string(struct cursor in);
/* A copy with nothing behind it, so that a read past its end is caught. To be freed. */
void *fuzz_copy(struct cursor in);

/* Takes over the buffer. */
void seed_take(struct seeds *seeds, struct buffer *seed);
void seed_bytes(struct seeds *seeds, const void *data, size_t size);
#define seed_literal(seeds, literal) seed_bytes(seeds, literal, sizeof(literal) - 1)
#define put_literal(out, literal) buffer_bytes(out, literal, sizeof(literal) - 1)
void seeds_free(struct seeds *seeds);
