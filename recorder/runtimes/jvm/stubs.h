/*
 * The names of HotSpot's intrinsics and other stubs, many of which share a blob. Their list is not
 * in the tables for debuggers, so it is found by the library's full symbol table, if that is there.
 */
#pragma once

#include "recorder/runtimes/jvm/vm.h"

/* It starts as zeroes. */
struct jvm_stubs {
	bool was_sought;
	uint64_t list;	 /* the address of its head, or 0 */
	uint64_t newest; /* of the entries that have been read */
	VEC(struct named_stub) all;
};

/* NULL if no stub is known at that address. It lasts until the next call. */
const char *jvm_stubs_name(struct jvm_stubs *stubs, const struct jvm *vm, uint64_t address);
