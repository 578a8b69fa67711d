/*
 * Copies the Python frames of one thread, which must stand still meanwhile. The same code runs in
 * the agent's signal handler and in the recorder, so it calls no library, allocates nothing, needs
 * under 1 KiB of stack, and believes no pointer that it reads.
 */
#pragma once

#include "agent/python/layout.h"

/* A program's memory: the agent's own, or that of another process. */
struct memory_reader {
	/* False unless all of it could be read. */
	bool (*read)(struct memory_reader *memory, uint64_t address, void *to, size_t size);
};

/* The dynamic symbols of the object that holds the interpreter. */
struct symbol_finder {
	/* Its address in the program, or 0. */
	uint64_t (*find)(struct symbol_finder *symbols, const char *name);
};

/* The symbol by which that object is known. */
#define PYTHON_SYMBOL "_PyRuntime"

/* A static type. A program that embeds Python may use a copy of it, which has the same `name`. */
struct python_type {
	uint64_t address, name;
};

/* An interpreter in a process. Nothing in it changes once it is identified. */
struct python {
	uint64_t runtime;
	uint32_t version; /* as PY_VERSION_HEX, or 0 if it does not tell */
	struct python_type code_type, text_type, bytes_type;
	struct python_layout layout;
};

/* Before 3.11 it tells no patch level. `memory` need only have the object's constants. */
uint32_t python_version(struct symbol_finder *symbols, struct memory_reader *memory);
bool python_version_is_known(uint32_t version);

enum python_identity {
	PYTHON_KNOWN,
	PYTHON_NOT_YET, /* it has not come far enough to tell, so ask again */
	PYTHON_UNKNOWN, /* a version or a build whose layout is not known */
};

enum python_identity python_identify(struct python *python, struct symbol_finder *symbols,
				     struct memory_reader *memory);

/* The caller sets what it knows, and keeps the struct for the thread's next walk. */
struct python_thread {
	uint64_t pthread; /* pthread_self(), which on x86-64 is the base of fs; or 0 */
	uint32_t tid;	  /* in the program's pid namespace */
	uint64_t sp;
	uint64_t state; /* its PyThreadState at the last walk; 0 at first */
};

/* Room for any copy. */
#define PYTHON_COPY_SIZE (60 * KIB)

/*
 * Returns the size of the copy, which needs nothing else to be understood. It is 0 only if the
 * thread runs no Python code. `out` is aligned to 8.
 */
size_t python_walk(const struct python *python, struct python_thread *thread,
		   struct memory_reader *memory, void *out, size_t room);

/* Whether a futex is part of the GIL of the thread's interpreter, going by its last walk. */
bool python_is_gil(const struct python *python, const struct python_thread *thread,
		   struct memory_reader *memory, uint64_t futex_address);
/* Notes in a copy, which must not be empty, that its thread waits for the GIL. */
void python_copy_mark_gil_wait(void *copy);
