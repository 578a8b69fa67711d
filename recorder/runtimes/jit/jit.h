/*
 * Names for generated code. A frame must be given its object when it is sampled, which may be long
 * before its name is known, and one address may hold many functions, in time and across processes.
 * So each use of an address gets the next of a series of objects, its generations, and a symbol of
 * one byte names that use alone, if and when it is certain which code that was.
 */
#pragma once

#include "recorder/core/tasks.h"

struct jit;

/* NULL when out of memory. */
struct jit *jit_new(struct objects *objects);
void jit_free(struct jit *jit);

/* Whether mappings of the object hold code that a program has made. */
bool object_is_generated(const struct object *object);

/* Each of these three is false when out of memory. This is for at once, while the process lives. */
bool jit_sight(struct jit *jit, const struct mapping *mapping);
/* When a mapping of generated code takes effect. */
bool jit_map(struct jit *jit, struct process *process, uint64_t time);
bool jit_fork(struct jit *jit, struct process *child, const struct process *parent, uint64_t time);
/* Its program has ended, or is no longer followed, since `time`. The next flush names its code. */
void jit_leave(struct process *process, uint64_t time);

/* Replaces `object` with the generation of an address that a process was sampled in. */
bool jit_hit(struct jit *jit, struct process *process, uint64_t address, uint64_t time,
	     struct object **object, struct error *err);
/* Has the name of an earlier hit written in the current segment too. */
bool jit_restate(struct jit *jit, const struct object *object, uint64_t address, struct error *err);
/* What the code at an address shows of its frame. False if the process cannot be read. */
bool jit_analyze_prologue(const struct process *process, const struct arch *arch, uint64_t address,
			  uint64_t time, struct prologue_analysis *prologue);
/* Writes the names that have become known. */
bool jit_flush(struct jit *jit, bool is_final, struct error *err);
