/* Why a thread was blocked, as a source knows it. format/waits.h has the form that is written. */
#pragma once

#include "format/sample.h"

#define COMM_SIZE 16
#define LOCK_NAME_SIZE 256

struct wait_lock {
	enum lock_kind kind;
	uint64_t address;
	char name[LOCK_NAME_SIZE];
};

struct wait_waker {
	enum waker_kind kind;
	uint32_t pid, tid;
	char comm[COMM_SIZE]; /* if it is empty, the pipeline looks it up */
	/* Borrowed. For a holder that has none, the pipeline looks among its samples. */
	struct stack_record stack;
};

/* A zeroed one tells nothing. */
struct wait_cause {
	struct wait_lock lock;
	struct wait_waker waker;
};
