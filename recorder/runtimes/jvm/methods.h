/*
 * Java methods, by the addresses that HotSpot knows them by. A class may be unloaded and its memory
 * given to another, so what was read of a method is compared with that memory again as time passes.
 */
#pragma once

#include "base/buffer.h"
#include "base/place.h"
#include "recorder/runtimes/jvm/unloading.h"

#define METHOD_READS 12

struct jvm_method {
	struct place place; /* with no line */
	struct range bytecodes;
	struct cursor lines;
	uint32_t serial;   /* tells it from others that had its address */
	bool is_successor; /* another has been seen there */
	struct jvm_sighting first, last;
	uint64_t outlived; /* so many unloaded classes. One that is dead may stay intact for long */
	/* The memory that its name came from, and a hash of that. */
	struct range reads[METHOD_READS];
	size_t read_count;
	uint64_t hash;
};

/* All but the first three start as zeroes. */
struct jvm_methods {
	const struct jvm *vm;
	const struct jvm_unloading *unloading;
	struct pool *strings;
	struct map by_address;
	struct arena arena;
	uint32_t count; /* of those in the arena */
	struct buffer bytes, text;
	/* All were read after the samples that are in hand were taken. */
	struct jvm_pages *pages;
	uint64_t pages_since;
	struct jvm_sighting pages_seen;
};

/* The method that had the address at the current sample, of that time. NULL unless that is sure. */
const struct jvm_method *jvm_methods_find(struct jvm_methods *methods, uint64_t address,
					  uint64_t time);
void jvm_methods_clear(struct jvm_methods *methods);

/* With the line of the bytecode at that index, if the class has lines. */
struct place jvm_method_place(const struct jvm *vm, const struct jvm_method *method, int64_t index);
/* Writes "int a.B.f(char[])" for "a/B", "f" and "([C)I", and a NUL. False if they make no sense. */
bool jvm_method_spell(struct buffer *out, struct cursor holder, struct cursor name,
		      struct cursor signature);
