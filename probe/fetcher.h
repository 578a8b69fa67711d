/*
 * Reads the arguments that tracefs cannot express, such as a[i], with a BPF program on the probe.
 * The program queues their values just before the kernel takes the sample that they belong to.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "probe/operand.h"

#define COMPUTED_STRING_SIZE 256

struct computed {
	uint64_t time;
	uint32_t tid, pid;
	uint64_t point;
	uint64_t failure; /* not 0 if some memory could not be read */
	uint64_t values[SDT_MAX_ARGUMENTS];
	/* The value of a string is its size, or an error. */
	char strings[SDT_MAX_ARGUMENTS][COMPUTED_STRING_SIZE];
};

/* What the program is to read for one argument: nothing, if `operand` is NULL. */
struct computation {
	const struct operand *operand;
	int64_t from_pc; /* the distance of the operand's symbol */
	bool is_string;
};

struct computer *computer_new(struct error *err);
void computer_free(struct computer *computer);
/* Gives the descriptor of the program, or -1. `machine` is ELF's. */
int computer_load(const struct computer *computer, size_t point, unsigned machine,
		  const struct computation arguments[SDT_MAX_ARGUMENTS], struct error *err);
/* The values for a sample, which must be asked for in time order. False if they are not known. */
bool computer_take(struct computer *computer, uint64_t time, uint32_t tid, size_t point,
		   struct computed *out);
