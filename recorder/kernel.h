/* The running kernel and its modules, as objects. Nothing is read until they are hit. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "recorder/kallsyms.h"
#include "recorder/objects.h"

struct module {
	struct range range;
	const char *name;
	struct object *object; /* once it was hit */
	bool is_gone;	       /* and other code may have its addresses */
};

struct module_list {
	struct buffer text; /* the names point into it */
	struct module *at;
	size_t len, cap;
};

struct kernel {
	struct objects *objects;
	const struct store *store;
	bool may_write;

	struct object *object;
	struct module_list modules;
	uint64_t modules_checked_at;
	struct cookie module_hash;

	pthread_t loader;
	bool is_loading;
	atomic_bool is_loaded;
	struct kallsyms symbols;
};

/* The object that held a kernel address at that time. */
struct object *kernel_object(struct kernel *kernel, uint64_t address, uint64_t time,
			     struct error *err);
/* The names; NULL while they are being read, unless `wait`. */
const struct kallsyms *kernel_symbols(struct kernel *kernel, bool wait);
void kernel_free(struct kernel *kernel);

/* Whether that very module is loaded, and starts there. */
bool kernel_has_module(const char *name, uint64_t start, const struct cookie *build_id);
