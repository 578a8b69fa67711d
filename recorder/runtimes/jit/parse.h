/*
 * The two formats in which runtimes describe the code that they generate: perf maps and jitdump.
 * These are pure functions on bytes that cannot be trusted. Results point into the input.
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/range.h"

#define DUMP_HEADER_SIZE 40
#define DUMP_PREFIX_SIZE 16

enum jit_record_kind {
	JIT_OTHER, /* of no use here, or malformed within known bounds */
	JIT_LOAD,
	JIT_MOVE,
	JIT_LINES, /* of the code that will be loaded at `range.start` */
};

struct jit_record {
	enum jit_record_kind kind;
	uint64_t time; /* on the writer's clock; 0 if there is none */
	uint32_t pid;  /* in the writer's namespace; 0 if there is none */
	struct range range;
	uint64_t moved_from;
	struct cursor name; /* it holds no NUL */
	struct cursor body; /* the code that is loaded, or the lines */
	bool is_garbled;    /* a perf map's line that is neither blank nor in its form */
};

enum jit_parse {
	PARSE_DONE,
	PARSE_SHORT,  /* the input ends within the record, and is left as it was */
	PARSE_BROKEN, /* there is no telling where the next record starts */
};

struct dump_header {
	uint32_t size, pid;
	bool counts_ticks; /* times are the CPU's counter, not CLOCK_MONOTONIC */
};

struct jit_line {
	uint64_t address;
	uint32_t line;
	const char *file;
};

/* A name taken apart. The file is empty unless the name says where the function is defined. */
struct jit_name {
	struct cursor function, file;
	uint32_t line;
	bool is_script;
};

enum jit_parse perf_map_parse(struct cursor *in, struct jit_record *record);
enum jit_parse dump_parse_header(struct cursor *in, struct dump_header *header);
enum jit_parse dump_parse(struct cursor *in, struct jit_record *record);
/*
 * The line of an address, from the body of a JIT_LINES record. False if it has none. `script` is
 * the file that the code's name gives, or "".
 */
bool dump_find_line(struct cursor lines, uint64_t address, const char *script,
		    struct jit_line *found);
struct jit_name jit_name_parse(const char *name);
/* If it is a method of .NET, appends that without its result, its assemblies and its tier. */
bool dotnet_name_put(struct buffer *out, const char *name);
