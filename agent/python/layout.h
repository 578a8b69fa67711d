/* Where one build of CPython keeps what a walk reads, as offsets in its structs. */
#pragma once

#include "base/util.h"

/* A walk reads each struct at once, and no more of it than this. */
#define PYTHON_LARGEST_READ 320

/* What a version does not have is 0. */
struct python_layout {
	uint8_t minor;
	uint8_t object_type; /* the number of items follows it, then a type's name and basic size */
	struct {
		uint16_t interpreters, gil;
	} runtime;
	struct {
		uint16_t next, threads, gil;
	} interpreter;
	struct {
		uint16_t size, next, interpreter, pthread, tid;
		uint16_t frame; /* in 3.11 and 3.12, the _PyCFrame that has it */
		uint16_t chunk; /* the top and the limit of the data stack follow it */
	} thread;
	struct {
		uint16_t frame, previous;
	} cframe;
	struct {
		uint16_t size, previous, code, instruction, owner, is_entry, bytecode_index;
		uint16_t generator, top; /* up to 3.10 */
	} frame;
	struct {
		uint16_t size, file, name, lines, first_line, bytecode, bytecodes;
	} code;
	struct {
		uint16_t state, ascii, compact; /* the last two are where the characters start */
		uint8_t kind_shift;
	} text;
	uint16_t gil_size;
};

#define PYTHON_MINOR(version) ((version) >> 16 & 0xff)

/* The table for a version from 3.9 to 3.12. Later ones describe themselves. */
const struct python_layout *python_fixed_layout(unsigned minor);
