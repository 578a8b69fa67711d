/*
 * The argument fetcher reads what tracefs cannot express, such as a[i], with a BPF program on the
 * probe. It queues the values just before the kernel takes the sample that they belong to.
 */
#pragma once

#include "base/error.h"
#include "probe/operand.h"

#define FETCHED_STRING_SIZE 256

struct fetched_arguments {
	uint64_t time;
	uint32_t tid, pid;
	uint64_t point;
	uint64_t failure; /* not 0 if some memory could not be read */
	uint64_t values[SDT_MAX_ARGUMENTS];
	/* The value of a string is its size, or an error. */
	char strings[SDT_MAX_ARGUMENTS][FETCHED_STRING_SIZE];
};

/* What the program is to read for one argument: nothing, if `operand` is NULL. */
struct argument_fetch {
	const struct operand *operand;
	int64_t from_pc; /* the distance of the operand's symbol */
	bool is_string;
};

struct argument_fetcher *argument_fetcher_new(struct error *err);
void argument_fetcher_free(struct argument_fetcher *fetcher);
/* Gives the descriptor of the program, or -1. `machine` is ELF's. */
int argument_fetcher_load(const struct argument_fetcher *fetcher, size_t point, unsigned machine,
			  const struct argument_fetch arguments[SDT_MAX_ARGUMENTS],
			  struct error *err);
/* The values for a sample, which must be asked for in time order. False if they are not known. */
bool argument_fetcher_take(struct argument_fetcher *fetcher, uint64_t time, uint32_t tid,
			   size_t point, struct fetched_arguments *out);
