/* The objects that the loader has mapped: their symbols, and whether they have changed. */
#pragma once

#include <link.h>

#include "agent/dynamic.h"
#include "agent/preload/session.h"

/* For a function that takes the place of libc's. */
#define WRAPPER __attribute__((visibility("default")))

/* The definition that a wrapper hides. It works before the agent has started. */
#define NEXT(name)                                                                                 \
	({                                                                                         \
		static void *next_;                                                                \
		(__typeof__(name) *)objects_next(&next_, #name);                                   \
	})
void *objects_next(void **known, const char *name);
/* The first definition in any object, or NULL. Nothing may be loading meanwhile. */
void *objects_symbol(const char *name);
/* The same, but for the program's and the agent's, and with the library that has it. */
void *objects_library_symbol(const char *name, const struct link_map **library);
/* A definition in the interpreter, or NULL. */
void *objects_python_symbol(const char *name);
/* As the loader was given it. */
const char *objects_own_path(void);

bool is_readable(uint64_t address);
/* For what is sure to be there. */
extern struct memory_reader plain_memory;

/* Reads the agent's own process. It asks the kernel once about each page, and so is short-lived. */
struct guarded_memory {
	struct memory_reader memory;
	uint64_t pages[32];
};

void guarded_memory_init(struct guarded_memory *guarded);

/* Catches up with the loader. The result changes whenever code is loaded or unloaded. */
uint64_t objects_version(void);
/* NULL unless an interpreter of a known version is loaded. */
const struct python *objects_python(void);
/* Whether there is one, or one that cannot tell its version yet. */
bool objects_may_have_python(void);
void objects_after_fork(void);
/* How often a library has been unloaded. */
extern uint64_t objects_unloads;
